find_package(benchmark REQUIRED)

add_executable(kernel_benchmark kernel_benchmark.cc)
target_link_libraries(kernel_benchmark PRIVATE gpussl_test_support benchmark::benchmark)
