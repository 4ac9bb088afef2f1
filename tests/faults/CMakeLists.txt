# It takes minutes under a sanitizer, so it is not among the `tests`.
add_executable(faults_test faults_test.cc injection.cc stand_ins.cc)
target_compile_options(faults_test PRIVATE ${GPUSSL_QUICK_TO_COMPILE})
add_test(NAME faults_test COMMAND faults_test --gtest_filter=-Gpu/*)
set_tests_properties(faults_test PROPERTIES LABELS faults COST 200 TIMEOUT 3000)
target_link_libraries(faults_test PRIVATE
  gpussl_test_support gpussl_provider_objects gpussl_daemon gpussl_payloads GTest::gtest_main)
target_include_directories(faults_test SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
add_dependencies(faults_test gpussl)
gpussl_test_on_gpu(faults_test)
if(NOT GPUSSL_SANITIZE)
  target_link_options(faults_test PRIVATE -static-libstdc++)  # So that its allocations fail too.
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS stand_ins.cc)
file(STRINGS stand_ins.cc stand_ins REGEX "^GPUSSL_")
list(TRANSFORM stand_ins REPLACE "^[A-Z_]+\\(([A-Za-z0-9_]+),.*" "\\1")
foreach(name IN LISTS stand_ins ITEMS _Znwm _ZnwmSt11align_val_t)
  target_link_options(faults_test PRIVATE LINKER:--wrap=${name})
endforeach()
