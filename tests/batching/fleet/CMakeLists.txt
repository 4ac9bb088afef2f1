# This needs no gRPC. tests/e2e has the rest.
gpussl_test(fleet_test dispatcher_test.cc callers_test.cc)
target_link_libraries(fleet_test PRIVATE gpussl_fleet)
