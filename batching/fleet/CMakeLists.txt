add_library(gpussl_fleet STATIC
  authority.cc
  gateway/doorway.cc
  gateway/gateway.cc
  gateway/roll.cc
  gateway/shard.cc
  gateway/workshop.cc
  identity.cc
  relay/callers.cc
  relay/diagnosis.cc
  relay/dispatcher.cc
  relay/relay.cc
  relay/uplink.cc
  transport.cc)
target_link_libraries(gpussl_fleet PUBLIC gpussl_daemon OpenSSL::SSL ${CMAKE_DL_LIBS})
file(RELATIVE_PATH private_libraries /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR}/gpussl)
target_compile_definitions(gpussl_fleet PRIVATE GPUSSL_PRIVATE_LIBRARIES="${private_libraries}")
gpussl_precompile(gpussl_fleet)

# Only this module links gRPC and protobuf. The command loads it when it is a relay or a gateway.
option(GPUSSL_GRPC "Build the module that relays and gateways need, if gRPC is there" ON)
find_package(PkgConfig QUIET)
find_program(PROTOC protoc)
# Its libraries are built without the sanitizers, and their headers would then disagree with them.
if(GPUSSL_GRPC AND NOT GPUSSL_SANITIZE AND PKG_CONFIG_FOUND AND PROTOC)
  pkg_check_modules(GRPC QUIET IMPORTED_TARGET grpc++>=1.46 protobuf-lite)
endif()
if(NOT TARGET PkgConfig::GRPC)
  message(STATUS "There is no gRPC 1.46 or later with protobuf, so gpussl can be no relay or gateway")
  return()
endif()

# clang-tidy needs the header before anything is built.
set(generated ${PROJECT_BINARY_DIR}/generated)
set(generate ${PROTOC} -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated} fleet.proto)
if(NOT EXISTS ${generated}/fleet.pb.h OR
   ${CMAKE_CURRENT_SOURCE_DIR}/fleet.proto IS_NEWER_THAN ${generated}/fleet.pb.h)
  file(MAKE_DIRECTORY ${generated})
  execute_process(COMMAND ${generate} COMMAND_ERROR_IS_FATAL ANY)
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS fleet.proto)

add_library(gpussl_wire OBJECT grpc/wire.cc ${generated}/fleet.pb.cc)
set_source_files_properties(${generated}/fleet.pb.cc PROPERTIES COMPILE_OPTIONS -w)
target_include_directories(gpussl_wire SYSTEM PRIVATE ${generated})
target_link_libraries(gpussl_wire PUBLIC PkgConfig::GRPC)

add_library(gpussl_grpc MODULE grpc/module.cc)
target_link_libraries(gpussl_grpc PRIVATE gpussl_wire)
target_link_options(gpussl_grpc PRIVATE LINKER:--as-needed,-z,relro,-z,now)
set_target_properties(gpussl_grpc PROPERTIES
  PREFIX "" OUTPUT_NAME gpussl-grpc LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
