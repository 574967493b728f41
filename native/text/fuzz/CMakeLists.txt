target_link_libraries(seqassets_text PUBLIC seqassets_sanitizers)
# Most of the time goes on the standard headers, which one unit reads only once.
set_target_properties(seqassets_text PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 7)

add_executable(fuzz_text target.cpp)
target_link_libraries(fuzz_text PRIVATE seqassets_text seqassets_seeded)
set_target_properties(fuzz_text PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
