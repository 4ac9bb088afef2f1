# libFuzzer needs clang, so that compiles the parsers, and the ordinary build supplies the rest.
find_program(CLANG NAMES clang++-19 clang++-18 clang++-17 clang++-16 clang++)
if(NOT CLANG OR GPUSSL_SANITIZE)
  return()
endif()

# Only clang-tidy uses this target, for its compiler flags.
add_library(fuzzer_source OBJECT EXCLUDE_FROM_ALL parsers.cc)
target_link_libraries(fuzzer_source PRIVATE gpussl_payloads)
execute_process(COMMAND ${CLANG} -print-resource-dir OUTPUT_VARIABLE resources
                OUTPUT_STRIP_TRAILING_WHITESPACE)
target_compile_options(fuzzer_source PRIVATE -idirafter${resources}/include)

set(flags -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
          -DOPENSSL_SUPPRESS_DEPRECATED -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/batching/include)
if(TARGET gpussl_wire)
  target_compile_definitions(fuzzer_source PRIVATE GPUSSL_HAS_PROTOBUF)
  list(APPEND flags -DGPUSSL_HAS_PROTOBUF -isystem${PROJECT_BINARY_DIR}/generated)
  file(RELATIVE_PATH generated ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/generated)
  set(wire batching/fleet/grpc/wire ${generated}/fleet.pb)
  set(protobuf -lprotobuf-lite)
endif()
foreach(source IN ITEMS tests/fuzz/parsers ${wire}
        batching/calls/executors/endpoint
        batching/commands/cli/configuration
        batching/commands/cli/editor
        batching/common/devices/choices
        batching/fleet/identity
        batching/keys/key_tag
        batching/keys/listing
        batching/keys/reference
        batching/keys/stored_key
        batching/schemes/rsa/first_format
        batching/common/system/public_info
        batching/common/system/cores
        batching/common/tuning/tuning_file
        batching/payloads/operations
        batching/payloads/validation
        provider/settings)
  get_filename_component(name ${source} NAME)
  add_custom_command(OUTPUT ${name}.o DEPFILE ${name}.d
    COMMAND ${CLANG} ${flags} -MD -MF ${name}.d -c ${PROJECT_SOURCE_DIR}/${source}.cc -o ${name}.o)
  list(APPEND objects ${name}.o)
endforeach()

add_library(gpussl_payloads_archive STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:gpussl_payloads>)
list(TRANSFORM CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES PREPEND -L OUTPUT_VARIABLE cuda_folders)
add_custom_command(OUTPUT fuzz_parsers DEPENDS ${objects} gpussl_fleet gpussl_daemon gpussl_payloads_archive
                   gpussl_calls gpussl_keys gpussl_schemes gpussl_common gpussl_cuda
  COMMAND ${CLANG} ${flags} ${objects} $<TARGET_FILE:gpussl_fleet> $<TARGET_FILE:gpussl_daemon>
          $<TARGET_FILE:gpussl_payloads_archive> $<TARGET_FILE:gpussl_calls>
          $<TARGET_FILE:gpussl_keys> $<TARGET_FILE:gpussl_schemes> $<TARGET_FILE:gpussl_common>
          $<TARGET_FILE:gpussl_cuda> ${cuda_folders} -lcudart_static ${OPENSSL_CRYPTO_LIBRARY}
          ${protobuf} -o fuzz_parsers)
add_custom_target(fuzzer DEPENDS fuzz_parsers)
