add_library(gpussl_batching STATIC
  client/key_numbers.cc)
target_link_libraries(gpussl_batching PUBLIC gpussl_cuda OpenSSL::Crypto)
