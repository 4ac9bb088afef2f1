add_library(gpussl_common STATIC
  devices/choices.cc
  devices/open.cc
  stats/counters.cc
  stats/stats_file.cc
  system/alarm.cc
  system/cores.cc
  system/cpu_quota.cc
  system/event_log.cc
  system/exit_delay.cc
  system/files.cc
  system/held_descriptor.cc
  system/mapping.cc
  system/namespaces.cc
  system/outlet.cc
  system/public_info.cc
  system/sandbox.cc
  system/say.cc
  system/threads.cc
  system/unix_socket.cc
  tuning/tuning_file.cc)
target_include_directories(gpussl_common SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(gpussl_common PUBLIC gpussl_cuda OpenSSL::Crypto)
gpussl_precompile(gpussl_common)
