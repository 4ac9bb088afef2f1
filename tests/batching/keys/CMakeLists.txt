gpussl_test(key_folder_test stored_key_test.cc)
