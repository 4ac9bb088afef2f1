find_package(GTest REQUIRED)

add_library(gpussl_test_support STATIC
  support/callers.cc
  support/context.cc
  support/direct_device.cc
  support/keys.cc
  support/subprocess.cc)
target_link_libraries(gpussl_test_support PUBLIC gpussl_batching)

add_executable(kernel_test kernel_test.cc)
target_link_libraries(kernel_test PRIVATE gpussl_test_support GTest::gtest_main)
