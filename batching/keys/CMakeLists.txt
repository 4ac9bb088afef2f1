add_library(gpussl_keys STATIC
  audit.cc
  catalog.cc
  claims.cc
  followed_file.cc
  gatekeeper.cc
  grant.cc
  held_key.cc
  key_file.cc
  key_folder.cc
  key_tag.cc
  keyring.cc
  listing.cc
  reference.cc
  stored_key.cc)
target_link_libraries(gpussl_keys PUBLIC gpussl_schemes)
gpussl_precompile(gpussl_keys)
