# The kernels are built once for each instruction set. Python imports the best that the processor
# has, and uses torch's operators on any other, or where none can be built.
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  return()
endif()
include(CheckCXXCompilerFlag)

if(SEQASSETS_FUZZ)
  add_subdirectory(fuzz)
endif()

function(add_kernels name)
  list(GET ARGN -1 newest_flag)
  check_cxx_compiler_flag(${newest_flag} SEQASSETS_HAS_${name})
  if(NOT SEQASSETS_HAS_${name})
    return()
  endif()
  add_library(seqassets_${name} STATIC attention.cpp layer.cpp linear.cpp)
  target_compile_options(seqassets_${name} PRIVATE -O3 ${ARGN})
  target_link_libraries(seqassets_${name} PRIVATE seqassets_warnings)
  # The builds have the same names, so neither may see the other's.
  set_target_properties(seqassets_${name} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  if(SKBUILD)
    pybind11_add_module(_${name} bindings.cpp)
    target_compile_definitions(_${name} PRIVATE MODULE_NAME=_${name})
    target_link_libraries(_${name} PRIVATE seqassets_${name} seqassets_warnings)
    install(TARGETS _${name} DESTINATION seqassets/encoder)
  endif()
  if(SEQASSETS_FUZZ)
    add_kernel_fuzzing(${name} ${ARGN})
  endif()
endfunction()

# With a user's -march=native, this build would otherwise take the AVX-512 header.
add_kernels(avx2 -mno-avx512f -mavx2 -mfma)
add_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512bf16)
