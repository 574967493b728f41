find_package(Threads REQUIRED)

add_library(midi STATIC
  piece/builder.cpp piece/corpus.cpp
  files/bars.cpp files/jagged.cpp files/smf_reader.cpp files/smf_writer.cpp
  tokens/attributes.cpp tokens/decoder.cpp tokens/encoder.cpp tokens/vocabulary.cpp
  tokens/window.cpp
  sampling/batch.cpp sampling/sampler.cpp)
target_include_directories(midi PUBLIC .)
target_link_libraries(midi PUBLIC Threads::Threads PRIVATE seqassets_warnings)
# Token ids depend on how doubles round, so a multiply and an add must never fuse.
target_compile_options(midi PRIVATE -ffp-contract=off -fno-math-errno)
# As one unit the layers inline into each other, and build sooner.
set_target_properties(midi PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 CXX_VISIBILITY_PRESET hidden)

if(SKBUILD)
  pybind11_add_module(midi_python NO_EXTRAS bindings.cpp)
  target_link_libraries(midi_python PRIVATE midi seqassets_warnings)
  set_target_properties(midi_python PROPERTIES OUTPUT_NAME _core)
  install(TARGETS midi_python LIBRARY DESTINATION seqassets/midi)
endif()

if(SEQASSETS_FUZZ)
  add_subdirectory(fuzz)
endif()
