add_executable(tls_load tls/client.cc tls/tls_load.cc)
target_link_libraries(tls_load PRIVATE OpenSSL::SSL)

if(NOT GPUSSL_BENCHMARKS)
  return()
endif()
find_package(benchmark REQUIRED)

add_executable(kernel_benchmark kernel_benchmark.cc)
target_link_libraries(kernel_benchmark PRIVATE gpussl_test_support benchmark::benchmark)

add_library(gpussl_bench STATIC bench.cc)
target_link_libraries(gpussl_bench PUBLIC gpussl_test_support)
add_dependencies(gpussl_bench gpussl_provider)

add_executable(bulk_benchmark
  bulk/batch_sections.cc bulk/main.cc bulk/provider_sections.cc bulk/workload.cc)
target_link_libraries(bulk_benchmark PRIVATE gpussl_bench gpussl_batch_support gpussl_library)

add_executable(rsa_benchmark rsa/against.cc rsa/caller.cc rsa/crypto_mb.cc rsa/held_keys.cc
  rsa/in_process.cc rsa/load.cc rsa/main.cc rsa/offered_load.cc rsa/other_processes.cc rsa/payloads.cc
  rsa/schemes.cc
  ${PROJECT_SOURCE_DIR}/batching/commands/cli/measure_device.cc)
target_link_libraries(rsa_benchmark PRIVATE gpussl_bench gpussl_batch_support gpussl_library ${CMAKE_DL_LIBS})
add_dependencies(rsa_benchmark gpussl sign_once)
gpussl_precompile(rsa_benchmark)

add_executable(gpu_memory gpu_memory.cc)
target_link_libraries(gpu_memory PRIVATE gpussl_bench gpussl_batch_support gpussl_library ${CMAKE_DL_LIBS})

add_executable(sign_once rsa/sign_once.cc)
target_link_libraries(sign_once PRIVATE OpenSSL::Crypto ${CMAKE_DL_LIBS})
target_link_options(sign_once PRIVATE LINKER:--as-needed)

add_executable(tls_breakdown tls/breakdown.cc tls/stopwatches.cc)
target_link_libraries(tls_breakdown PRIVATE gpussl_bench ${CMAKE_DL_LIBS})

add_executable(c_interface c_interface.cc)
target_link_libraries(c_interface PRIVATE gpussl_library)

if(TARGET gpussl_pkcs11)
  add_executable(pkcs11_benchmark pkcs11_benchmark.cc)
  target_include_directories(pkcs11_benchmark SYSTEM PRIVATE ${PKCS11_INCLUDE_DIR})
  target_link_libraries(pkcs11_benchmark PRIVATE gpussl_bench ${CMAKE_DL_LIBS})
  add_dependencies(pkcs11_benchmark gpussl gpussl_pkcs11)

  add_executable(fleet_load fleet_load.cc)
  target_include_directories(fleet_load SYSTEM PRIVATE ${PKCS11_INCLUDE_DIR})
  target_link_libraries(fleet_load PRIVATE gpussl_test_support gpussl_library ${CMAKE_DL_LIBS})
  add_dependencies(fleet_load gpussl gpussl_provider tls_load)
endif()
