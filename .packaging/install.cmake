# What cmake --install and the .deb packages hold. Installing enables nothing.
include(CMakePackageConfigHelpers)
set(here ${CMAKE_CURRENT_LIST_DIR})
set(made ${PROJECT_BINARY_DIR}/packaging)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)

install(TARGETS gpussl)
install(TARGETS gpussl_library EXPORT gpussl)
install(DIRECTORY batching/include/gpussl TYPE INCLUDE)

# The prefix is known only at install time. Under a private one, the module stays there too.
get_filename_component(openssl_libraries ${OPENSSL_CRYPTO_LIBRARY} DIRECTORY)
set(GPUSSL_MODULES_DIR ${openssl_libraries}/ossl-modules CACHE PATH
    "OpenSSL's modules directory, as openssl version -m prints it")
install(CODE "
  set(folder \"\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_LIBDIR}/ossl-modules\")
  if(CMAKE_INSTALL_PREFIX MATCHES \"^/usr(/local)?$\")
    set(folder \"${GPUSSL_MODULES_DIR}\")
  endif()
  file(INSTALL \"$<TARGET_FILE:gpussl_provider>\" DESTINATION \"\${folder}\" TYPE MODULE)")

set(package_files ${CMAKE_INSTALL_LIBDIR}/cmake/gpussl)
install(EXPORT gpussl NAMESPACE gpussl:: FILE gpussl-targets.cmake DESTINATION ${package_files})
write_basic_package_version_file(${made}/gpussl-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${here}/gpussl-config.cmake ${made}/gpussl-config-version.cmake
        DESTINATION ${package_files})
file(RELATIVE_PATH up_to_prefix /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
configure_file(${here}/gpussl.pc.in ${made}/gpussl.pc @ONLY)
install(FILES ${made}/gpussl.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES examples/systemd/gpussl.service DESTINATION lib/systemd/system)
install(FILES examples/systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME gpussl.conf)
install(FILES README.md examples/openssl.cnf TYPE DOC)
install(DIRECTORY docs TYPE DOC)

function(install_help program component)
  install(CODE "set(PROGRAM \"$<TARGET_FILE:${program}>\")
                set(PAGE \"${made}/${program}.1\")
                include(\"${here}/man_page.cmake\")" COMPONENT ${component})
  install(FILES ${made}/${program}.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT ${component})
  install(FILES ${here}/completion.bash RENAME ${program} COMPONENT ${component}
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endfunction()
install_help(gpussl main)
if(TARGET gpussl-mpi)
  install(TARGETS gpussl-mpi COMPONENT mpi)
  install_help(gpussl-mpi mpi)
endif()

# gpussl-mpi is a package of its own, so that the main one needs no MPI.
set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_NAME gpussl)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_PACKAGE_CONTACT "The gpussl project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "OpenSSL 3 provider that does RSA, AES and HMAC on NVIDIA GPUs")
set(CPACK_STRIP_FILES ON)
include(CPack)
