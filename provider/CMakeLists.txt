add_library(gpussl_provider_objects OBJECT
  algorithms.cc
  core.cc
  held_call.cc
  key_generation.cc
  legacy_half.cc
  parameters.cc
  provider.cc
  queries.cc
  reference_decoder.cc
  routing.cc
  settings.cc
  signer_table.cc
  stock_keymgmt.cc
  waiting.cc
  bulk/cbc_stream.cc
  bulk/hmac_stream.cc
  bulk/operations.cc
  bulk/secret_keys.cc
  bulk/updates.cc
  ec/ecdsa_signer.cc
  ec/eddsa_signer.cc
  ecdsa_preference.cc
  mldsa/mldsa_signer.cc
  rsa/cipher.cc
  rsa/held_method.cc
  rsa/key_data.cc
  rsa/key_state.cc
  rsa/keymgmt.cc
  rsa/legacy_api.cc
  rsa/locked_numbers.cc
  rsa/method.cc
  rsa/pkcs1_decoding.cc
  rsa/references.cc
  rsa/signature.cc
  wrapped/capabilities.cc
  wrapped/keymgmt.cc
  wrapped/own_key.cc
  wrapped/signature.cc
  wrapped/signer.cc)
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
