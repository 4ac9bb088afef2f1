add_library(gpussl_blocks STATIC
  blocks/coordinator.cc
  blocks/formats.cc
  blocks/lines.cc
  blocks/options.cc
  blocks/sink.cc
  blocks/source.cc
  blocks/task.cc
  blocks/worker.cc
  cli/standard_streams.cc)
target_include_directories(gpussl_blocks PUBLIC ../include)
target_link_libraries(gpussl_blocks PUBLIC gpussl_keys)
gpussl_precompile(gpussl_blocks)

add_executable(gpussl
  blocks/command.cc
  cli/check.cc
  cli/check_process.cc
  cli/configuration.cc
  cli/editor.cc
  cli/enable.cc
  cli/estimate.cc
  cli/fleet.cc
  cli/gateway.cc
  cli/inspection.cc
  cli/key/actions.cc
  cli/key/add.cc
  cli/key/certificates.cc
  cli/key/change.cc
  cli/key/change_log.cc
  cli/key/daemons.cc
  cli/key/export.cc
  cli/key/facts.cc
  cli/key/grants.cc
  cli/key/list.cc
  cli/key/place.cc
  cli/key/reference_file.cc
  cli/key/references.cc
  cli/key/remove.cc
  cli/key/transaction.cc
  cli/key/users.cc
  cli/main.cc
  cli/measure_cpu.cc
  cli/measure_device.cc
  cli/measure_scheme.cc
  cli/metrics_server.cc
  cli/rivals.cc
  cli/saved_settings.cc
  cli/serve.cc
  cli/status.cc
  cli/tune.cc
  cli/why_not_loaded.cc)
target_link_libraries(gpussl PRIVATE gpussl_blocks gpussl_fleet gpussl_payloads OpenSSL::SSL ${CMAKE_DL_LIBS})
set_source_files_properties(cli/enable.cc PROPERTIES
  COMPILE_DEFINITIONS GPUSSL_OWN_MODULES_DIR="${CMAKE_INSTALL_LIBDIR}/ossl-modules")
set_target_properties(gpussl PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Binding a symbol late saves every register on the stack, and some hold pieces of keys.
target_link_options(gpussl PRIVATE LINKER:-z,relro,-z,now)
gpussl_precompile(gpussl)
if(TARGET gpussl_grpc)
  add_dependencies(gpussl gpussl_grpc)
endif()

# The archives come first, so that the command that runs the daemon needs no further library.
option(GPUSSL_SHARED_LIBEVENT "Link libevent as a shared library" OFF)
find_path(LIBEVENT_INCLUDE_DIR event2/http.h)
foreach(part IN ITEMS extra core)
  if(NOT GPUSSL_SHARED_LIBEVENT)
    find_library(LIBEVENT_${part} libevent_${part}.a)
  endif()
  find_library(LIBEVENT_${part} event_${part})
endforeach()
if(LIBEVENT_INCLUDE_DIR AND LIBEVENT_extra AND LIBEVENT_core)
  set_source_files_properties(cli/metrics_server.cc PROPERTIES COMPILE_DEFINITIONS GPUSSL_HAVE_LIBEVENT)
  target_include_directories(gpussl SYSTEM PRIVATE ${LIBEVENT_INCLUDE_DIR})
  target_link_libraries(gpussl PRIVATE ${LIBEVENT_extra} ${LIBEVENT_core})
else()
  message(STATUS "There is no libevent, so gpussl status cannot --listen")
endif()

find_package(MPI QUIET COMPONENTS C)
if(MPI_FOUND)
  add_executable(gpussl-mpi mpi/binding.cc mpi/main.cc mpi/watch.cc)
  target_compile_definitions(gpussl-mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(gpussl-mpi PRIVATE gpussl_blocks gpussl_payloads MPI::MPI_C)
  set_target_properties(gpussl-mpi PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
else()
  message(STATUS "There is no MPI, so gpussl-mpi is not built")
endif()
