# Only p11-kit's header is used, and not its library.
find_path(PKCS11_INCLUDE_DIR p11-kit/pkcs11.h PATH_SUFFIXES p11-kit-1)
if(NOT PKCS11_INCLUDE_DIR)
  message(WARNING "gpussl-pkcs11.so is left out: it needs p11-kit's header, of libp11-kit-dev")
  return()
endif()

add_library(gpussl_pkcs11 MODULE
  daemon_access.cc
  library.cc
  mechanisms.cc
  module.cc
  object_functions.cc
  objects.cc
  operations.cc
  token.cc
  token_functions.cc
  token_key.cc)
target_include_directories(gpussl_pkcs11 SYSTEM PRIVATE ${PKCS11_INCLUDE_DIR})
target_link_libraries(gpussl_pkcs11 PRIVATE gpussl_calls ${CMAKE_DL_LIBS})
target_compile_definitions(gpussl_pkcs11 PRIVATE
  GPUSSL_VERSION_MAJOR=${PROJECT_VERSION_MAJOR} GPUSSL_VERSION_MINOR=${PROJECT_VERSION_MINOR})
gpussl_precompile(gpussl_pkcs11)
set_target_properties(gpussl_pkcs11 PROPERTIES
  PREFIX "" OUTPUT_NAME gpussl-pkcs11 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# The connection to the daemon and the handlers of forks outlive C_Finalize, so it is never unmapped.
target_link_options(gpussl_pkcs11 PRIVATE
  LINKER:-z,nodelete,-z,relro,-z,now,--gc-sections
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(NOT GPUSSL_SANITIZE)
  # A program may bring an older C++ runtime of its own, as some Java runtimes do.
  target_link_options(gpussl_pkcs11 PRIVATE -static-libstdc++ LINKER:--no-undefined)
endif()
