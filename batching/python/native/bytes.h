// Which of Python's buffers are bytes.
#pragma once

#include "batching/python/native/objects.h"

namespace gpussl::python {

// HoldsBytes is true of bytes and of arrays of numbers. It is false of what only has a buffer:
// text, a lone number or date, and the addresses in an array of objects or pointers.
[[nodiscard]] bool HoldsBytes(PyObject* object);

}  // namespace gpussl::python
