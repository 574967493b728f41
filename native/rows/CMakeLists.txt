add_library(seqassets_rows STATIC hashing.cpp ragged_column.cpp)
target_link_libraries(seqassets_rows PRIVATE seqassets_warnings)

if(SKBUILD)
  pybind11_add_module(_rows bindings.cpp truncation_guard.cpp)
  target_link_libraries(_rows PRIVATE seqassets_rows seqassets_warnings)
  install(TARGETS _rows DESTINATION seqassets)
endif()

if(SEQASSETS_FUZZ)
  add_subdirectory(fuzz)
endif()
