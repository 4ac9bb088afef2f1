#include "batching/python/native/bytes.h"

#include <string_view>

namespace gpussl::python {
namespace {

// `format` is in the struct module's syntax, with the additions of PEP 3118.
bool IsPlainData(std::string_view format) {
  constexpr std::string_view kPlain = "@=<>!^xcbB?hHiIlLqQnNefdgs0123456789T{}(), ";
  bool in_name = false;
  for (size_t i = 0; i < format.size(); ++i) {
    if (format[i] == ':') in_name = !in_name;
    if (in_name || format[i] == ':') continue;
    const bool is_complex = format[i] == 'Z' && format.find_first_of("fdg", i) == i + 1;
    if (!is_complex && kPlain.find(format[i]) == std::string_view::npos) return false;
  }
  return true;
}

// NumPy's dates say so only by their attribute.
bool IsScalar(PyObject* object, const Py_buffer& buffer) {
  if (buffer.ndim == 0) return true;
  if (buffer.len != sizeof(int64_t)) return false;
  const Reference dimensions(PyObject_GetAttrString(object, "ndim"));
  const bool is_scalar = dimensions && PyLong_AsLong(dimensions.get()) == 0;
  PyErr_Clear();
  return is_scalar;
}

}  // namespace

bool HoldsBytes(PyObject* object) {
  if (PyBytes_Check(object) != 0 || PyByteArray_Check(object) != 0) return true;
  Py_buffer buffer = {};
  if (PyObject_GetBuffer(object, &buffer, PyBUF_FULL_RO) != 0) {
    PyErr_Clear();
    return false;
  }
  const std::string_view format = buffer.format != nullptr ? buffer.format : "B";
  const bool is_record = format.ends_with('s') || format.ends_with('x') || format.ends_with('}');
  const bool holds = IsPlainData(format) && (is_record || !IsScalar(object, buffer));
  PyBuffer_Release(&buffer);
  return holds;
}

}  // namespace gpussl::python
