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
  file(INSTALL \"$<TARGET_FILE:gpussl_provider>\" DESTINATION \"\${folder}\" TYPE MODULE)
  if(CMAKE_INSTALL_DO_STRIP)
    execute_process(COMMAND \"${CMAKE_STRIP}\" \"\$ENV{DESTDIR}\${folder}/gpussl.so\")
  endif()")

# The PKCS#11 module likewise, with the file by which p11-kit finds it.
if(TARGET gpussl_pkcs11)
  install(CODE "
    set(folder \"\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_LIBDIR}/pkcs11\")
    set(registry \"\${CMAKE_INSTALL_PREFIX}/share/p11-kit/modules\")
    if(CMAKE_INSTALL_PREFIX MATCHES \"^/usr(/local)?$\")
      set(folder \"${openssl_libraries}/pkcs11\")
      set(registry /usr/share/p11-kit/modules)
    endif()
    file(INSTALL \"$<TARGET_FILE:gpussl_pkcs11>\" DESTINATION \"\${folder}\" TYPE MODULE)
    if(CMAKE_INSTALL_DO_STRIP)
      execute_process(COMMAND \"${CMAKE_STRIP}\" \"\$ENV{DESTDIR}\${folder}/gpussl-pkcs11.so\")
    endif()
    file(WRITE \"${made}/gpussl.module\" \"module: \${folder}/gpussl-pkcs11.so\\n\")
    file(INSTALL \"${made}/gpussl.module\" DESTINATION \"\${registry}\")")
endif()

set(package_files ${CMAKE_INSTALL_LIBDIR}/cmake/gpussl)
install(EXPORT gpussl NAMESPACE gpussl:: FILE gpussl-targets.cmake DESTINATION ${package_files})
write_basic_package_version_file(${made}/gpussl-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${here}/gpussl-config.cmake ${made}/gpussl-config-version.cmake
        DESTINATION ${package_files})
file(RELATIVE_PATH up_to_prefix /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
configure_file(${here}/gpussl.pc.in ${made}/gpussl.pc @ONLY)
install(FILES ${made}/gpussl.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(DIRECTORY examples/systemd/ DESTINATION lib/systemd/system
        FILES_MATCHING PATTERN *.service PATTERN *.path)
install(FILES examples/systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME gpussl.conf)
install(FILES README.md examples/openssl.cnf TYPE DOC)
install(DIRECTORY docs examples TYPE DOC USE_SOURCE_PERMISSIONS PATTERN *.cmake EXCLUDE
        PATTERN CMakeLists.txt EXCLUDE PATTERN __pycache__ EXCLUDE)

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

install(FILES batching/fleet/fleet.proto DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples/fleet)
if(TARGET gpussl_grpc)
  install(TARGETS gpussl_grpc DESTINATION ${CMAKE_INSTALL_LIBDIR}/gpussl COMPONENT fleet)
  install(FILES examples/fleet/gpussl-gateway.service DESTINATION lib/systemd/system COMPONENT fleet)
  install(FILES examples/fleet/sysusers.conf DESTINATION lib/sysusers.d RENAME gpussl-fleet.conf
          COMPONENT fleet)
  install(FILES examples/fleet/gpu-host.conf examples/fleet/relay.conf batching/fleet/fleet.proto
          DESTINATION ${CMAKE_INSTALL_DATADIR}/gpussl COMPONENT fleet)
endif()

include(${here}/debian/packages.cmake)
