add_library(gpussl_cuda STATIC
  device/bulk_device.cc
  device/calibrate.cc
  device/key_table.cc
  device/launch_builder.cc
  device/plans.cc
  device/rsa_device.cc
  ec/setup.cc
  emulator/emulated_processor.cc
  emulator/fibers.cc
  gpu/gpu_bulk_device.cc
  gpu/gpu_processor.cc
  gpu/runtime.cc
  mldsa/key_setup.cc
  rsa/basis.cc
  rsa/key_setup.cc
  rsa/latency_basis.cc
  rsa/prime_field.cc
  rsa/wide_basis.cc
  rsa/wide_key.cc
  rsa/word_field.cc)
target_include_directories(gpussl_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(gpussl_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--threads=0>)
target_link_libraries(gpussl_cuda PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

set(kernels gpu/bulk_kernels.cu gpu/ecdsa_kernels.cu gpu/mldsa_kernels.cu gpu/rsa_kernels.cu
  gpu/rsa_wide_kernels.cu)
set(emulated emulator/ecdsa_kernels.cc emulator/emulator_bulk_device.cc emulator/mldsa_kernels.cc
  emulator/rsa_kernels.cc emulator/rsa_wide_kernels.cc)
if(GPUSSL_EMULATED_KERNELS_TOO)
  list(APPEND kernels ${emulated})
else()
  target_sources(gpussl_cuda PRIVATE ${emulated})
endif()
if(GPUSSL_KERNELS_FROM)
  list(TRANSFORM kernels PREPEND ${GPUSSL_KERNELS_FROM}/cuda/CMakeFiles/gpussl_cuda.dir/)
  list(TRANSFORM kernels APPEND .o)
  # CMake adds the runtime only to what it compiles as CUDA.
  find_library(CUDA_RUNTIME cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
  target_link_libraries(gpussl_cuda PUBLIC ${CUDA_RUNTIME})
endif()
target_sources(gpussl_cuda PRIVATE ${kernels})

# The kernels read memory in other units than they write it, and the emulator needs its loops vectorised.
set_source_files_properties(emulator/emulator_bulk_device.cc emulator/rsa_kernels.cc
  emulator/rsa_wide_kernels.cc PROPERTIES
  COMPILE_OPTIONS "-fno-strict-aliasing;-fno-stack-protector;-O3")
set_source_files_properties(ec/setup.cc emulator/ecdsa_kernels.cc emulator/mldsa_kernels.cc PROPERTIES
  COMPILE_OPTIONS "-fno-strict-aliasing;-fno-stack-protector")
if(GPUSSL_SANITIZE)
  # The rest of such a build may not be optimised at all.
  target_compile_options(gpussl_cuda PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  set_property(SOURCE emulator/emulator_bulk_device.cc APPEND PROPERTY COMPILE_OPTIONS -O1)
endif()
