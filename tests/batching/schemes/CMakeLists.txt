gpussl_test(schemes_test schemes_test.cc)
