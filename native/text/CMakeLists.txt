# It is built for the oldest processors. kernels.cpp chooses vector code at run time.
add_library(seqassets_text STATIC
  c4.cpp contamination.cpp dclm.cpp fineweb.cpp folding.cpp gopher.cpp gopher_repetition.cpp
  kernels.cpp lines.cpp near_duplicates.cpp page.cpp quality.cpp signatures.cpp tokens.cpp
  unicode.cpp words.cpp)
target_include_directories(seqassets_text PUBLIC .)
target_link_libraries(seqassets_text PRIVATE seqassets_warnings)
# Hidden functions can be inlined in a shared library.
set_target_properties(seqassets_text PROPERTIES CXX_VISIBILITY_PRESET hidden)

seqassets_python_module(text bindings.cpp)

if(SEQASSETS_FUZZ)
  add_subdirectory(fuzz)
endif()
