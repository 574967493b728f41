# The reference is the same for all instruction sets, and would be slow under the sanitizers.
add_library(encoder_reference STATIC reference.cpp)
target_compile_options(encoder_reference PRIVATE -O1)
target_link_libraries(encoder_reference PRIVATE seqassets_warnings)

# The further arguments are the compiler's flags for the instruction set.
function(add_kernel_fuzzing name)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  find_package(Threads REQUIRED)
  target_link_libraries(seqassets_${name} PUBLIC seqassets_sanitizers)
  # Unrolled loops, with a check at every access, are very slow to compile.
  target_compile_options(seqassets_${name} PRIVATE -O0 -include ${here}/masked_moves.h)

  add_executable(fuzz_${name} ${here}/target.cpp)
  target_compile_options(fuzz_${name} PRIVATE ${ARGN})
  target_include_directories(fuzz_${name} PRIVATE ${here}/..)
  target_link_libraries(fuzz_${name} PRIVATE
    seqassets_${name} seqassets_seeded encoder_reference Threads::Threads)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
endfunction()
