add_library(gpussl_batching STATIC
  client/bulk_call.cc
  client/call.cc
  client/daemon_connector.cc
  client/key_numbers.cc
  client/link.cc
  client/offloader.cc
  client/process.cc
  client/rsa_call.cc
  client/slot_pool.cc
  client/target.cc
  padding/blocks.cc
  padding/implicit_rejection.cc
  padding/oaep.cc
  padding/pkcs1.cc
  routing/router.cc
  scheduler/bulk_launcher.cc
  scheduler/endpoint.cc
  scheduler/key_store.cc
  scheduler/rsa_launcher.cc
  scheduler/scheduler.cc
  scheduler/service_loop.cc
  scheduler/wakers.cc
  stats/counters.cc
  stats/stats_file.cc
  system/alarm.cc
  system/cores.cc
  system/files.cc
  system/mapping.cc
  system/say.cc
  system/threads.cc
  system/unix_socket.cc
  tuning/tuning_file.cc)
target_link_libraries(gpussl_batching PUBLIC gpussl_cuda OpenSSL::Crypto)

add_library(gpussl_api_objects OBJECT
  api/buffers.cc
  api/c_interface.cc
  api/cpu_bulk.cc
  api/cpu_path.cc
  api/device_path.cc
  api/engine.cc
  api/flight.cc
  api/options.cc
  api/progress.cc
  api/rsa_keys.cc
  api/rsa_message.cc
  api/rsa_padding.cc
  api/rsa_path.cc
  api/validation.cc
  api/wide_device.cc
  api/wide_lane.cc
  api/wide_path.cc
  api/work.cc
  api/workers.cc)
target_include_directories(gpussl_api_objects PUBLIC include)
target_link_libraries(gpussl_api_objects PUBLIC gpussl_batching)

add_library(gpussl_library SHARED)
target_link_libraries(gpussl_library PRIVATE gpussl_api_objects PUBLIC OpenSSL::Crypto)
target_include_directories(gpussl_library PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                                $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(gpussl_library PROPERTIES
  OUTPUT_NAME gpussl EXPORT_NAME gpussl SOVERSION 0 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# The RSA scheduler's thread outlives every engine, so the library is never unmapped.
target_link_options(gpussl_library PRIVATE
  LINKER:-z,nodelete,-z,relro,-z,now,--gc-sections
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)

add_library(gpussl_daemon STATIC
  daemon/core_usage.cc
  daemon/daemon.cc
  daemon/listener.cc
  daemon/roster.cc
  daemon/status_json.cc
  daemon/status_prometheus.cc
  daemon/status_table.cc)
target_link_libraries(gpussl_daemon PUBLIC gpussl_batching)

add_executable(gpussl
  cli/check.cc
  cli/check_process.cc
  cli/configuration.cc
  cli/editor.cc
  cli/enable.cc
  cli/main.cc
  cli/serve.cc
  cli/status.cc
  cli/tune.cc
  cli/why_not_loaded.cc
  tuning/measure_cpu.cc
  tuning/measure_device.cc)
target_link_libraries(gpussl PRIVATE gpussl_daemon gpussl_api_objects OpenSSL::SSL ${CMAKE_DL_LIBS})
set_source_files_properties(cli/enable.cc PROPERTIES
  COMPILE_DEFINITIONS GPUSSL_OWN_MODULES_DIR="${CMAKE_INSTALL_LIBDIR}/ossl-modules")
set_target_properties(gpussl PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

find_package(MPI QUIET COMPONENTS C)
if(MPI_FOUND)
  add_executable(gpussl-mpi
    mpi/block_files.cc
    mpi/coordinator.cc
    mpi/key_file.cc
    mpi/main.cc
    mpi/options.cc
    mpi/worker.cc)
  target_compile_definitions(gpussl-mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(gpussl-mpi PRIVATE gpussl_api_objects MPI::MPI_C)
  set_target_properties(gpussl-mpi PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
else()
  message(STATUS "There is no MPI, so gpussl-mpi is not built")
endif()

foreach(target IN ITEMS gpussl_batching gpussl_api_objects gpussl_daemon gpussl)
  gpussl_precompile(${target})
endforeach()
