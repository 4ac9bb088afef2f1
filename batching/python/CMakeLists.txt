# The extension keeps to the stable ABI of Python 3.11, so one build serves every later Python but the
# free-threaded ones, which lack that ABI.
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -c "import sys; print(sys.abiflags)" OUTPUT_VARIABLE abi)
if(abi MATCHES t AND SKBUILD)
  message(FATAL_ERROR "The Python package does not work in a free-threaded Python; use an ordinary one")
elseif(abi MATCHES t)
  message(WARNING "${Python_EXECUTABLE} is free-threaded, so the Python package is not built; "
                  "name an ordinary Python with -DPython_EXECUTABLE=PATH")
  return()
elseif(NOT Python_FOUND AND SKBUILD)
  message(FATAL_ERROR "The Python package needs Python.h, which Debian has in python3-dev")
elseif(NOT Python_FOUND)
  message(STATUS "There is no Python 3.11 or later with its headers, so the Python package is not built")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/gpussl)
set(files __init__.py _batch.py _cryptography.py _device.py _engine.py _errors.py _handle.py
          _items.py _key.py _native.pyi _pace.py _waiting.py py.typed)
list(TRANSFORM files PREPEND gpussl/)
foreach(file IN LISTS files)
  configure_file(${file} ${package}/../${file} COPYONLY)
endforeach()

add_library(gpussl_python MODULE native/bytes.cc native/job.cc native/module.cc)
target_compile_definitions(gpussl_python PRIVATE Py_LIMITED_API=0x030b0000)
target_link_libraries(gpussl_python PRIVATE gpussl_library Python::Module)
target_link_options(gpussl_python PRIVATE LINKER:-z,relro,-z,now,--as-needed)
set_target_properties(gpussl_python PROPERTIES
  PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  set(where DESTINATION gpussl COMPONENT wheel)
  set_target_properties(gpussl_python PROPERTIES INSTALL_RPATH $ORIGIN)
  install(FILES $<TARGET_FILE:gpussl_library> RENAME $<TARGET_SONAME_FILE_NAME:gpussl_library> ${where})
else()
  set(GPUSSL_PYTHON_DIR lib/python3/dist-packages CACHE STRING
      "Where the Python package is installed, relative to the prefix")
  set(where DESTINATION ${GPUSSL_PYTHON_DIR}/gpussl COMPONENT python)
  file(RELATIVE_PATH to_library /${GPUSSL_PYTHON_DIR}/gpussl /${CMAKE_INSTALL_LIBDIR})
  if(NOT CMAKE_INSTALL_PREFIX STREQUAL /usr)
    set_target_properties(gpussl_python PROPERTIES INSTALL_RPATH $ORIGIN/${to_library})
  endif()
endif()
install(TARGETS gpussl_python ${where})
install(FILES ${files} ${where})
