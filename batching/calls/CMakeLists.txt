add_library(gpussl_calls STATIC
  client/approach.cc
  client/bulk_call.cc
  client/call.cc
  client/daemon_connector.cc
  client/desk_client.cc
  client/link.cc
  client/offloader.cc
  client/process.cc
  client/rsa_call.cc
  client/slot_pool.cc
  held/held_key.cc
  held/keyring.cc
  routing/router.cc
  scheduler/bulk_launcher.cc
  scheduler/endpoint.cc
  scheduler/rsa_launcher.cc
  scheduler/scheduler.cc
  scheduler/service_loop.cc
  scheduler/wakers.cc)
target_link_libraries(gpussl_calls PUBLIC gpussl_keys)
gpussl_precompile(gpussl_calls)

add_library(gpussl_daemon STATIC
  daemon/admission.cc
  daemon/core_usage.cc
  daemon/daemon.cc
  daemon/desk_service.cc
  daemon/fresh_start.cc
  daemon/key_watch.cc
  daemon/listener.cc
  daemon/peer.cc
  daemon/reception.cc
  daemon/roster.cc
  daemon/status_json.cc
  daemon/status_prometheus.cc
  daemon/status_table.cc)
target_link_libraries(gpussl_daemon PUBLIC gpussl_calls)
gpussl_precompile(gpussl_daemon)
