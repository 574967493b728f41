add_library(seqassets_bits STATIC tanimoto.cpp)
target_include_directories(seqassets_bits PUBLIC .)
target_link_libraries(seqassets_bits PRIVATE seqassets_warnings)

seqassets_python_module(bits bindings.cpp)

if(SEQASSETS_FUZZ)
  add_subdirectory(fuzz)
endif()
