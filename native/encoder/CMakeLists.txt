# These kernels are for AVX-512. Python imports them only on such a processor, and uses torch's
# operators anywhere else, or where they cannot be built.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-mavx512bf16 SEQASSETS_HAS_AVX512)
if(NOT SEQASSETS_HAS_AVX512 OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  return()
endif()

add_library(seqassets_encoder STATIC attention.cpp layer.cpp linear.cpp)
target_compile_options(seqassets_encoder PRIVATE -O3 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512bf16)
target_link_libraries(seqassets_encoder PRIVATE seqassets_warnings)

if(SKBUILD)
  pybind11_add_module(_kernels bindings.cpp)
  target_link_libraries(_kernels PRIVATE seqassets_encoder seqassets_warnings)
  install(TARGETS _kernels DESTINATION seqassets/encoder)
endif()
