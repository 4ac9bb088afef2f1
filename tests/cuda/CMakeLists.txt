gpussl_suite(kernel_test)
set_tests_properties(kernel_test PROPERTIES COST 100)  # The longest start first.
gpussl_suite(mldsa_test)
gpussl_suite(ecdsa_test)
target_sources(ecdsa_test PRIVATE chosen_nonces.cc)
set_source_files_properties(chosen_nonces.cc PROPERTIES
  COMPILE_OPTIONS "-fno-strict-aliasing;-O1" SKIP_PRECOMPILE_HEADERS ON)
gpussl_suite(cards_test)
target_include_directories(cards_test SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

find_program(VALGRIND valgrind)
if(VALGRIND AND NOT GPUSSL_SANITIZE)
  add_executable(constant_time_test constant_time_test.cc)
  target_link_libraries(constant_time_test PRIVATE gpussl_test_support GTest::gtest_main)
  add_dependencies(constant_time_test gpussl gpussl_provider)
  # A step between two fibers' stacks must not pass for one large frame.
  add_test(NAME constant_time_test COMMAND ${VALGRIND} -q --max-stackframe=40000 --fair-sched=try
                                           $<TARGET_FILE:constant_time_test>)
endif()

add_library(planted_leaks STATIC machine_code/planted_leaks.cu)
