set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS openssl.cnf)
file(READ openssl.cnf configuration)
string(REPLACE "module = gpussl.so" "module = \"${PROJECT_BINARY_DIR}/gpussl.so\""
       configuration "${configuration}")
file(WRITE ${PROJECT_BINARY_DIR}/openssl.cnf "${configuration}")

add_executable(sign_threads sign_threads.cc)
target_link_libraries(sign_threads PRIVATE OpenSSL::Crypto Threads::Threads)

add_executable(encrypt_files encrypt_files.c)
target_link_libraries(encrypt_files PRIVATE gpussl_library)
