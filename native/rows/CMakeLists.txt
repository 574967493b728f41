add_library(seqassets_rows STATIC hashing.cpp ragged_column.cpp)
target_link_libraries(seqassets_rows PRIVATE seqassets_warnings)

seqassets_python_module(rows bindings.cpp truncation_guard.cpp)

if(SEQASSETS_FUZZ)
  add_subdirectory(fuzz)
endif()
