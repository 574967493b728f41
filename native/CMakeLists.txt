cmake_minimum_required(VERSION 3.20)
project(seqassets LANGUAGES CXX)

option(SEQASSETS_WERROR "Treat warnings as errors" OFF)
option(SEQASSETS_FUZZ "Build the fuzz targets, with sanitizers" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Link a target of our own to this to get the project's warnings.
add_library(seqassets_warnings INTERFACE)
target_compile_options(seqassets_warnings INTERFACE
  -Wall -Wextra -Wpedantic -Wconversion -Wshadow $<$<BOOL:${SEQASSETS_WERROR}>:-Werror>)

if(SEQASSETS_FUZZ)
  add_subdirectory(fuzz)
endif()

if(SKBUILD)
  set(PYBIND11_FINDPYTHON ON)
  find_package(pybind11 CONFIG REQUIRED)
endif()

# Makes the module seqassets._NAME of the library seqassets_NAME and the sources that follow.
function(seqassets_python_module name)
  if(SKBUILD)
    pybind11_add_module(_${name} ${ARGN})
    target_link_libraries(_${name} PRIVATE seqassets_${name} seqassets_warnings)
    install(TARGETS _${name} DESTINATION seqassets)
  endif()
endfunction()

add_subdirectory(bits)
add_subdirectory(encoder)
add_subdirectory(fasttext)
add_subdirectory(midi)
add_subdirectory(rows)
add_subdirectory(text)
add_subdirectory(tokens)
