find_package(GTest REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(gpussl_test_support STATIC
  support/callers.cc
  support/context.cc
  support/direct_device.cc
  support/direct_family.cc
  support/evp.cc
  support/key_kinds.cc
  support/keys.cc
  support/plain_mldsa.cc
  support/plain_ecdsa.cc
  support/streams.cc
  support/subprocess.cc
  support/tls_pair.cc)
target_link_libraries(gpussl_test_support PUBLIC gpussl_calls OpenSSL::SSL)

add_library(gpussl_batch_support OBJECT support/batch.cc)
target_include_directories(gpussl_batch_support PUBLIC ${PROJECT_SOURCE_DIR}/batching/include)

add_executable(lifecycle_scenarios support/lifecycle_scenarios.cc)
target_link_libraries(lifecycle_scenarios PRIVATE gpussl_test_support)

add_executable(faulty_daemon support/faulty_daemon.cc)
target_compile_options(faulty_daemon PRIVATE ${GPUSSL_QUICK_TO_COMPILE})
target_link_libraries(faulty_daemon PRIVATE gpussl_daemon)

# CI runs the second set under the sanitizers too: the suites of the channel, the daemon and held keys.
add_custom_target(tests DEPENDS gpussl gpussl_provider lifecycle_scenarios)
add_custom_target(daemon_tests DEPENDS gpussl gpussl_provider)

# Every suite uses this one's precompiled headers.
if(GPUSSL_PRECOMPILE)
  add_executable(test_headers ${PROJECT_BINARY_DIR}/empty.cc)
  target_link_libraries(test_headers PRIVATE OpenSSL::Crypto GTest::gtest_main)
  target_compile_options(test_headers PRIVATE ${GPUSSL_QUICK_TO_COMPILE})
  gpussl_precompile(test_headers <gtest/gtest.h>)
endif()

function(gpussl_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE gpussl_test_support GTest::gtest_main)
  target_compile_options(${name} PRIVATE ${GPUSSL_QUICK_TO_COMPILE})
  if(GPUSSL_PRECOMPILE)
    target_precompile_headers(${name} REUSE_FROM test_headers)
  endif()
  add_dependencies(tests ${name})
  add_test(NAME ${name} COMMAND ${name} --gtest_filter=-Gpu/*)
  set_tests_properties(${name} PROPERTIES LABELS cpu TIMEOUT 900)
  if(CMAKE_CURRENT_SOURCE_DIR MATCHES "/batching/(calls|keys)$" OR name MATCHES "held|reference")
    add_dependencies(daemon_tests ${name})
    set_property(TEST ${name} APPEND PROPERTY LABELS daemon)
  endif()
endfunction()

function(gpussl_test_on_gpu name)
  add_test(NAME ${name}_on_gpu COMMAND ${name} --gtest_filter=Gpu/*)
  set_tests_properties(${name}_on_gpu PROPERTIES
    LABELS gpu RESOURCE_LOCK gpu SKIP_REGULAR_EXPRESSION "needs a GPU" TIMEOUT 600)
endfunction()

# A suite runs the same cases on the emulator and, under a second entry, on the GPU.
function(gpussl_suite name)
  gpussl_test(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE ${ARGN})
  gpussl_test_on_gpu(${name})
endfunction()

gpussl_precompile(gpussl_test_support)

add_executable(timing_check timing/timing_check.cc)
target_link_libraries(timing_check PRIVATE gpussl_test_support gpussl_provider_objects GTest::gtest_main)
add_dependencies(timing_check gpussl gpussl_provider)

foreach(folder IN ITEMS batching/common batching/schemes batching/keys batching/calls batching/payloads batching/fleet batching/pkcs11 cuda provider faults fuzz)
  add_subdirectory(${folder})
endforeach()
