add_library(gpussl_schemes STATIC
  codec.cc
  ecdsa/ecdsa.cc
  ecdsa/family.cc
  eddsa/eddsa.cc
  evp_key.cc
  family.cc
  hashes.cc
  key_store.cc
  mldsa/family.cc
  mldsa/mldsa.cc
  private_key.cc
  rsa/blocks.cc
  rsa/codec.cc
  rsa/first_format.cc
  rsa/implicit_rejection.cc
  rsa/kernel.cc
  rsa/key_numbers.cc
  rsa/oaep.cc
  rsa/payload_plan.cc
  rsa/pkcs1.cc
  rsa/rsa.cc
  rsa/sign_only.cc
  rsa/signatures.cc
  rsa/soundness.cc
  table.cc)
target_link_libraries(gpussl_schemes PUBLIC gpussl_common)
gpussl_precompile(gpussl_schemes)
