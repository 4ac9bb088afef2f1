add_library(gpussl_provider_objects OBJECT
  algorithms.cc
  bulk_operations.cc
  capabilities.cc
  cbc_stream.cc
  core.cc
  held_call.cc
  ec/ecdsa_signer.cc
  ec/eddsa_signer.cc
  held_method.cc
  hmac_stream.cc
  key_generation.cc
  key_state.cc
  legacy_api.cc
  legacy_half.cc
  locked_numbers.cc
  mldsa/mldsa_signer.cc
  parameters.cc
  pkcs1_decoding.cc
  provider.cc
  queries.cc
  reference_decoder.cc
  routing.cc
  rsa_cipher.cc
  rsa_key_data.cc
  rsa_keymgmt.cc
  rsa_method.cc
  rsa_references.cc
  rsa_signature.cc
  secret_keys.cc
  settings.cc
  signer.cc
  signer_table.cc
  stock_keymgmt.cc
  updates.cc
  waiting.cc
  wrapped_keymgmt.cc
  wrapped_signature.cc)
target_link_libraries(gpussl_provider_objects PUBLIC gpussl_calls ${CMAKE_DL_LIBS})

gpussl_precompile(gpussl_provider_objects)

add_library(gpussl_provider MODULE)
target_link_libraries(gpussl_provider PRIVATE gpussl_provider_objects)
set_target_properties(gpussl_provider PROPERTIES
  PREFIX "" OUTPUT_NAME gpussl LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Threads, keys and exit handlers outlive the provider, so the module is never unmapped.
target_link_options(gpussl_provider PRIVATE
  LINKER:-z,nodelete,-z,relro,-z,now,--gc-sections
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(NOT GPUSSL_SANITIZE)
  # Loading the shared C++ runtime would cost a C program more than the rest of the module.
  target_link_options(gpussl_provider PRIVATE -static-libstdc++ LINKER:--no-undefined)
endif()
