find_package(benchmark REQUIRED)

add_executable(kernel_benchmark kernel_benchmark.cc)
target_link_libraries(kernel_benchmark PRIVATE gpussl_test_support benchmark::benchmark)

add_executable(rsa_benchmark rsa/in_process.cc rsa/load.cc rsa/main.cc rsa/other_processes.cc)
target_link_libraries(rsa_benchmark PRIVATE gpussl_test_support)
add_dependencies(rsa_benchmark gpussl gpussl_provider sign_once)

add_executable(sign_once rsa/sign_once.cc)
target_link_libraries(sign_once PRIVATE OpenSSL::Crypto ${CMAKE_DL_LIBS})
target_link_options(sign_once PRIVATE LINKER:--as-needed)

find_package(OpenSSL REQUIRED COMPONENTS SSL)
add_executable(tls_load tls/client.cc tls/tls_load.cc)
target_link_libraries(tls_load PRIVATE OpenSSL::SSL)
