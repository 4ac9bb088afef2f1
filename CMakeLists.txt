cmake_minimum_required(VERSION 3.22)

# Machine code for 8.x and 9.0, and PTX of 8.0 that the driver compiles for any other generation.
set(GPUSSL_ALL_GENERATIONS 80 90a-real)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES ${GPUSSL_ALL_GENERATIONS} CACHE STRING "GPU generations to compile for")
endif()
set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type")
include(cuda/gpu/glibc/glibc.cmake)

project(gpussl VERSION 0.3.0 LANGUAGES C CXX CUDA)

option(GPUSSL_TESTS "Build the tests and benchmarks" ON)
option(GPUSSL_BENCHMARKS "With the tests, also build the benchmarks that they do not need" ON)
option(GPUSSL_WERROR "Treat warnings in the product's source as errors" OFF)
set(GPUSSL_SANITIZE "" CACHE STRING "Value for -fsanitize, such as address,undefined or thread")
option(GPUSSL_PRECOMPILE "Precompile headers, which is quicker, but which clang-tidy cannot read" OFF)
set(GPUSSL_KERNELS_FROM "" CACHE PATH "A build folder of this source, whose compiled kernels to use")
option(GPUSSL_EMULATED_KERNELS_TOO "Take the emulator's kernels from that folder as well" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# CMake before 3.25.2 does not know nvcc's flag for C++20.
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(GNUInstallDirs)
find_package(OpenSSL 3.0 REQUIRED COMPONENTS Crypto SSL)
find_package(Threads REQUIRED)

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(GPUSSL_VERSION="${PROJECT_VERSION}" OPENSSL_SUPPRESS_DEPRECATED)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>"
                    "$<$<COMPILE_LANGUAGE:CXX>:-ffunction-sections;-fstack-protector-strong>")
# The driver would take seconds over that PTX at each start, so Blackwell gets its machine code too.
if(CMAKE_CUDA_ARCHITECTURES STREQUAL GPUSSL_ALL_GENERATIONS
   AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_80,code=sm_100>
                      $<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_80,code=sm_120>)
endif()
# For code that takes longer to optimise than to run. With no inlining, the frames of thousands of
# ASYNC jobs overflow ThreadSanitizer's record of a thread's stack.
set(GPUSSL_QUICK_TO_COMPILE -O0)
if(GPUSSL_SANITIZE MATCHES thread)
  set(GPUSSL_QUICK_TO_COMPILE -O1)
endif()
if(GPUSSL_SANITIZE)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:${GPUSSL_QUICK_TO_COMPILE}>)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${GPUSSL_SANITIZE};-fno-sanitize-recover=all;-g1>")
  add_link_options(-fsanitize=${GPUSSL_SANITIZE})
endif()

# GCC takes precompiled headers only with the flags that they were compiled with. The libraries have
# the same flags, so they share one set.
function(gpussl_precompile target)
  get_target_property(type ${target} TYPE)
  if(NOT GPUSSL_PRECOMPILE)
    return()
  elseif(type MATCHES "STATIC|OBJECT" AND NOT target STREQUAL library_headers)
    target_precompile_headers(${target} REUSE_FROM library_headers)
  else()
    target_precompile_headers(${target} PRIVATE <algorithm> <atomic> <chrono> <condition_variable>
      <deque> <filesystem> <functional> <map> <memory> <optional> <span> <thread> <variant> <vector>
      <openssl/evp.h> ${ARGN})
  endif()
endfunction()

if(GPUSSL_PRECOMPILE)
  file(CONFIGURE OUTPUT empty.cc CONTENT "")
  add_library(library_headers STATIC ${PROJECT_BINARY_DIR}/empty.cc)
  target_link_libraries(library_headers PRIVATE OpenSSL::Crypto)
  gpussl_precompile(library_headers)
endif()

foreach(layer IN ITEMS cuda batching provider examples)
  set(CMAKE_COMPILE_WARNING_AS_ERROR ${GPUSSL_WERROR})
  add_subdirectory(${layer})
endforeach()

include(.packaging/install.cmake)

if(GPUSSL_TESTS)
  set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
