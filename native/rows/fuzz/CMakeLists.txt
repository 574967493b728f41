target_link_libraries(seqassets_rows PUBLIC seqassets_sanitizers)

add_executable(fuzz_rows target.cpp)
target_include_directories(fuzz_rows PRIVATE ..)
target_link_libraries(fuzz_rows PRIVATE seqassets_rows seqassets_seeded)
set_target_properties(fuzz_rows PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
