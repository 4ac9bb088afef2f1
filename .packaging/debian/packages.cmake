# The .deb packages. Three are apart, so that the main one needs no gRPC, MPI or Python.
set(GPUSSL_MAINTAINER "The gpussl project <gpussl@example.org>" CACHE STRING
    "Whom the .deb packages name as their maintainer")
set(debian ${CMAKE_CURRENT_LIST_DIR})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT ${GPUSSL_MAINTAINER})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "OpenSSL 3 provider that does RSA, AES and HMAC on NVIDIA GPUs")
set(CPACK_PRE_BUILD_SCRIPTS ${debian}/finish.cmake)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)

set(CPACK_DEBIAN_MAIN_PACKAGE_NAME gpussl)
set(CPACK_DEBIAN_MAIN_PACKAGE_DEPENDS passwd)
set(CPACK_DEBIAN_MAIN_PACKAGE_SUGGESTS nvidia-modprobe)
file(WRITE ${made}/shlibs "libgpussl 0 gpussl (>= ${PROJECT_VERSION})\n")
file(GLOB CPACK_DEBIAN_MAIN_PACKAGE_CONTROL_EXTRA ${debian}/main/* ${made}/shlibs)
set(driver 580)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 13)
  set(driver 525)
endif()
set(CPACK_DEBIAN_MAIN_DESCRIPTION "\
Unchanged programs, such as nginx and HAProxy, have their private operations
done on the GPU. This package has the provider, its daemon and commands, and
the library for batches. Installing it enables nothing. To use a GPU, it needs
NVIDIA's driver ${driver} or later.")

set(CPACK_DEBIAN_FLEET_PACKAGE_NAME gpussl-fleet)
set(CPACK_DEBIAN_FLEET_PACKAGE_SOURCE gpussl)
set(CPACK_DEBIAN_FLEET_PACKAGE_DEPENDS "gpussl (= ${PROJECT_VERSION}), passwd")
file(GLOB CPACK_DEBIAN_FLEET_PACKAGE_CONTROL_EXTRA ${debian}/fleet/*)
set(CPACK_DEBIAN_FLEET_DESCRIPTION "\
This package lets gpussl be a gateway, which serves its keys and its GPU to
other hosts, or a relay, which uses them. Installing it enables nothing.")

set(CPACK_DEBIAN_MPI_PACKAGE_NAME gpussl-mpi)
set(CPACK_DEBIAN_MPI_PACKAGE_SOURCE gpussl)
set(CPACK_DEBIAN_MPI_DESCRIPTION "\
This package has gpussl-mpi, which signs or decrypts a file of blocks on the
GPUs and cores of several hosts.")

set(CPACK_DEBIAN_PYTHON_PACKAGE_NAME python3-gpussl)
set(CPACK_DEBIAN_PYTHON_PACKAGE_SOURCE gpussl)
set(CPACK_DEBIAN_PYTHON_PACKAGE_SECTION python)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${PROJECT_BINARY_DIR})
set(CPACK_DEBIAN_PYTHON_PACKAGE_DEPENDS "gpussl (= ${PROJECT_VERSION}), python3 (>= 3.11~)")
file(GLOB CPACK_DEBIAN_PYTHON_PACKAGE_CONTROL_EXTRA ${debian}/python/*)
set(CPACK_DEBIAN_PYTHON_DESCRIPTION "\
This package has the Python 3 module, which signs and decrypts many messages
at once.")

include(CPack)
