add_library(gpussl_calls STATIC
  client/approach.cc
  client/bulk_call.cc
  client/call.cc
  client/cpu_threads.cc
  client/daemon_connector.cc
  client/held_call.cc
  client/held_client.cc
  client/held_pipeline.cc
  client/key_proofs.cc
  client/link.cc
  client/link_held_keys.cc
  client/link_listing.cc
  client/link_remote.cc
  client/offloader.cc
  client/process.cc
  client/signing_call.cc
  client/slot_pool.cc
  executors/bulk_launcher.cc
  executors/endpoint.cc
  executors/family_starter.cc
  executors/scheduler.cc
  executors/service_loop.cc
  executors/session.cc
  executors/signing_launcher.cc
  executors/wakers.cc
  routing/router.cc)
target_link_libraries(gpussl_calls PUBLIC gpussl_keys)
gpussl_precompile(gpussl_calls)

add_library(gpussl_daemon STATIC
  daemon/admission.cc
  daemon/core_usage.cc
  daemon/daemon.cc
  daemon/devices.cc
  daemon/disposer.cc
  daemon/fleet_status.cc
  daemon/fresh_start.cc
  daemon/key_loads.cc
  daemon/listener.cc
  daemon/peer.cc
  daemon/process_setup.cc
  daemon/reception.cc
  daemon/roster.cc
  daemon/sessions.cc
  daemon/status_json.cc
  daemon/status_prometheus.cc
  daemon/status_table.cc
  daemon/user_lookups.cc
  executors/cpu_executor.cc)
target_link_libraries(gpussl_daemon PUBLIC gpussl_calls)
gpussl_precompile(gpussl_daemon)
