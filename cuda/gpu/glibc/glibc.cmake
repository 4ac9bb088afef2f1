# Gives nvcc this folder's header where glibc needs it. This must come before CUDA is enabled.
execute_process(COMMAND getconf GNU_LIBC_VERSION OUTPUT_VARIABLE glibc ERROR_QUIET)
string(REGEX MATCH "[0-9]+\\.[0-9]+" glibc "${glibc}")
if(glibc VERSION_GREATER_EQUAL 2.41)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-I${CMAKE_CURRENT_LIST_DIR}>")
  # CMake's own trials of nvcc get no options.
  string(JOIN : folders ${CMAKE_CURRENT_LIST_DIR} $ENV{CPATH})
  set(ENV{CPATH} ${folders})
endif()
