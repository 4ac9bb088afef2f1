gpussl_test(common_test containers_test.cc epoll_set_test.cc event_log_test.cc forecast_test.cc
  oaep_test.cc stats_test.cc tuning_test.cc visible_gpus_test.cc)
