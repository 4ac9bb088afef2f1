add_library(gpussl_payloads OBJECT
  at_exit.cc
  buffers.cc
  bulk_backend.cc
  c_interface.cc
  cpu_bulk.cc
  cpu_share.cc
  devices.cc
  engine.cc
  held_share.cc
  key_message.cc
  key_order.cc
  keys.cc
  lane.cc
  operations.cc
  options.cc
  queue.cc
  signing_backend.cc
  validation.cc)
target_include_directories(gpussl_payloads PUBLIC ../include)
target_link_libraries(gpussl_payloads PUBLIC gpussl_calls)
gpussl_precompile(gpussl_payloads)

add_library(gpussl_library SHARED)
target_link_libraries(gpussl_library PRIVATE gpussl_payloads PUBLIC OpenSSL::Crypto)
target_include_directories(gpussl_library PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/batching/include>
                                                $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(gpussl_library PROPERTIES
  OUTPUT_NAME gpussl EXPORT_NAME gpussl SOVERSION 0 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# The library adds exit handlers, and an engine's threads may outlast dlclose, so it is never unmapped.
target_link_options(gpussl_library PRIVATE
  LINKER:-z,nodelete,-z,relro,-z,now,--gc-sections
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
