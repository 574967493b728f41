add_library(seqassets_bits STATIC tanimoto.cpp)
target_include_directories(seqassets_bits PUBLIC .)
target_link_libraries(seqassets_bits PRIVATE seqassets_warnings)

if(SKBUILD)
  pybind11_add_module(_bits bindings.cpp)
  target_link_libraries(_bits PRIVATE seqassets_bits seqassets_warnings)
  install(TARGETS _bits DESTINATION seqassets)
endif()

if(SEQASSETS_FUZZ)
  add_subdirectory(fuzz)
endif()
