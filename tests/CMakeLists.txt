find_package(GTest REQUIRED)

add_library(gpussl_test_support STATIC
  support/callers.cc
  support/context.cc
  support/direct_device.cc
  support/evp.cc
  support/keys.cc
  support/streams.cc
  support/subprocess.cc
  support/tls_pair.cc)
target_link_libraries(gpussl_test_support PUBLIC gpussl_batching OpenSSL::SSL)

add_library(gpussl_batch_support OBJECT support/batch.cc)
target_include_directories(gpussl_batch_support PUBLIC ${PROJECT_SOURCE_DIR}/batching/include)

add_executable(lifecycle_scenarios support/lifecycle_scenarios.cc)
target_link_libraries(lifecycle_scenarios PRIVATE gpussl_test_support)

add_custom_target(tests DEPENDS gpussl gpussl_provider lifecycle_scenarios)

function(gpussl_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE gpussl_test_support GTest::gtest_main)
  target_compile_options(${name} PRIVATE ${GPUSSL_QUICK_TO_COMPILE})
  add_dependencies(tests ${name})
  add_test(NAME ${name} COMMAND ${name} --gtest_filter=-Gpu/*)
  set_tests_properties(${name} PROPERTIES LABELS cpu TIMEOUT 900)
endfunction()

function(gpussl_test_on_gpu name)
  add_test(NAME ${name}_on_gpu COMMAND ${name} --gtest_filter=Gpu/*)
  set_tests_properties(${name}_on_gpu PROPERTIES
    LABELS gpu RESOURCE_LOCK gpu SKIP_REGULAR_EXPRESSION "needs a GPU" TIMEOUT 600)
endfunction()

gpussl_test(unit_test unit/link_test.cc unit/oaep_test.cc unit/routing_test.cc unit/stats_test.cc unit/tuning_test.cc)
gpussl_precompile(unit_test <gtest/gtest.h>)
gpussl_precompile(gpussl_test_support)

find_program(VALGRIND valgrind)
if(VALGRIND AND NOT GPUSSL_SANITIZE)
  add_executable(constant_time_test constant_time_test.cc)
  target_link_libraries(constant_time_test PRIVATE gpussl_test_support GTest::gtest_main)
  add_dependencies(constant_time_test gpussl_provider)
  # A step between two fibers' stacks must not pass for one large frame.
  add_test(NAME constant_time_test COMMAND ${VALGRIND} -q --max-stackframe=40000 --fair-sched=try
                                           $<TARGET_FILE:constant_time_test>)
endif()

# These run the same cases on the emulator and, under a second entry, on the GPU.
foreach(name IN ITEMS batch batch_failure batch_rsa batch_sharing batch_values daemon failure
                      isolation kernel keys lifecycle loading padding rsa_calls scheduling secrets
                      several_devices streams)
  gpussl_test(${name}_test ${name}_test.cc)
  if(GPUSSL_SANITIZE)
    target_precompile_headers(${name}_test REUSE_FROM unit_test)
  endif()
  gpussl_test_on_gpu(${name}_test)
endforeach()
set_tests_properties(failure_test kernel_test PROPERTIES COST 100)  # The longest start first.
target_link_libraries(failure_test PRIVATE gpussl_provider_objects)
target_link_libraries(loading_test PRIVATE gpussl_provider_objects)
target_link_libraries(several_devices_test PRIVATE gpussl_provider_objects gpussl_daemon)
foreach(name IN ITEMS batch_failure batch_sharing)
  target_link_libraries(${name}_test PRIVATE gpussl_batch_support gpussl_api_objects)
endforeach()
foreach(name IN ITEMS batch batch_rsa batch_values)
  target_link_libraries(${name}_test PRIVATE gpussl_batch_support gpussl_library)
endforeach()

add_executable(timing_check timing/timing_check.cc)
target_link_libraries(timing_check PRIVATE gpussl_test_support gpussl_provider_objects GTest::gtest_main)

add_library(planted_leaks STATIC machine_code/planted_leaks.cu)

add_subdirectory(faults)
add_subdirectory(fuzz)
