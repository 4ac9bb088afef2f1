add_library(gpussl_batching STATIC
  client/daemon_connector.cc
  client/key_numbers.cc
  client/link.cc
  client/offloader.cc
  client/process.cc
  client/rsa_call.cc
  client/slot_pool.cc
  client/target.cc
  routing/router.cc
  scheduler/endpoint.cc
  scheduler/key_store.cc
  scheduler/launcher.cc
  scheduler/scheduler.cc
  scheduler/service_loop.cc
  scheduler/wakers.cc
  stats/counters.cc
  stats/stats_file.cc
  system/alarm.cc
  system/mapping.cc
  system/say.cc
  system/threads.cc
  system/unix_socket.cc)
target_link_libraries(gpussl_batching PUBLIC gpussl_cuda OpenSSL::Crypto)

add_executable(gpussl
  cli/check.cc
  cli/check_process.cc
  cli/main.cc
  cli/serve.cc
  cli/status.cc
  cli/why_not_loaded.cc
  daemon/core_usage.cc
  daemon/daemon.cc
  daemon/listener.cc
  daemon/roster.cc
  daemon/status_json.cc
  daemon/status_prometheus.cc
  daemon/status_table.cc)
target_link_libraries(gpussl PRIVATE gpussl_batching ${CMAKE_DL_LIBS})
set_target_properties(gpussl PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
