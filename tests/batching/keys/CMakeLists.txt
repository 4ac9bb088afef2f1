gpussl_test(key_folder_test keyring_test.cc ledger_test.cc stored_key_test.cc)
