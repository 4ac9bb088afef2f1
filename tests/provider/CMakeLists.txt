gpussl_suite(held_keys_test)
gpussl_suite(keys_test)
gpussl_suite(lifecycle_test)
gpussl_suite(loading_test gpussl_provider_objects)
gpussl_suite(own_signatures_test)
gpussl_suite(padding_test)
gpussl_suite(rsa_calls_test)
gpussl_suite(secret_keys_test)
gpussl_suite(streams_test)
gpussl_suite(key_calls_test)

# These use no device.
foreach(name IN ITEMS held_signatures_test references_test wrapped_keys_test)
  gpussl_test(${name} ${name}.cc)
  add_dependencies(${name} gpussl gpussl_provider)
endforeach()

if(NOT GPUSSL_SANITIZE)  # A sanitizer has its own heap, stack frames and system calls.
  gpussl_suite(guest_test)
  add_executable(host_program
    hosts/descriptors.cc hosts/host.cc hosts/legacy.cc hosts/memory.cc hosts/sandboxes.cc hosts/threads.cc)
  target_compile_options(host_program PRIVATE ${GPUSSL_QUICK_TO_COMPILE})
  target_link_libraries(host_program PRIVATE gpussl_test_support ${CMAKE_DL_LIBS})
  gpussl_precompile(host_program)
  add_dependencies(guest_test host_program gpussl gpussl_provider)

  add_executable(static_program EXCLUDE_FROM_ALL hosts/static_program.c)
  cmake_path(REPLACE_FILENAME OPENSSL_CRYPTO_LIBRARY libcrypto.a OUTPUT_VARIABLE static_crypto)
  # Newer ones need compression libraries too. Without the program its test skips.
  if(EXISTS ${static_crypto} AND OPENSSL_VERSION VERSION_LESS 3.2)
    target_link_libraries(static_program PRIVATE -static ${static_crypto})
    add_dependencies(guest_test static_program)
  endif()
endif()
