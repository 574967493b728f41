find_package(Threads REQUIRED)

add_library(seqassets_tokens STATIC passages.cpp word_cache.cpp ../text/unicode.cpp)
target_include_directories(seqassets_tokens PUBLIC . PRIVATE ../text)
target_link_libraries(seqassets_tokens PRIVATE seqassets_warnings Threads::Threads)
# Hidden functions can be inlined in a shared library.
set_target_properties(seqassets_tokens PROPERTIES CXX_VISIBILITY_PRESET hidden)

seqassets_python_module(tokens bindings.cpp)

if(SEQASSETS_FUZZ)
  add_subdirectory(fuzz)
endif()
