gpussl_test(calls_test link_test.cc routing_test.cc turns_test.cc)

gpussl_suite(daemon_test)
gpussl_suite(failure_test gpussl_provider_objects)
gpussl_suite(held_isolation_test)
gpussl_suite(isolation_test)
gpussl_suite(scheduling_test)
gpussl_suite(secrets_test)
gpussl_suite(several_devices_test gpussl_provider_objects gpussl_daemon)
set_tests_properties(failure_test PROPERTIES COST 100)  # The longest start first.
