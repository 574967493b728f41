add_library(seqassets_fasttext STATIC model.cpp scorer.cpp)
# It uses the headers of ../text that need no code of that library.
target_include_directories(seqassets_fasttext PUBLIC . ../text)
target_link_libraries(seqassets_fasttext PRIVATE seqassets_warnings)
# Fused products would round differently on each kind of processor.
target_compile_options(seqassets_fasttext PRIVATE -ffp-contract=off)
set_target_properties(seqassets_fasttext PROPERTIES CXX_VISIBILITY_PRESET hidden)

seqassets_python_module(fasttext bindings.cpp)

if(SEQASSETS_FUZZ)
  add_subdirectory(fuzz)
endif()
