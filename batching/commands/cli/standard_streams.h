// What makes a command fail when its output is lost.
#pragma once

#include <functional>

namespace gpussl::cli {

// WithCheckedOutput runs a program's `body`, and returns its exit status. That is a failure if
// anything printed to standard output could not be written. What is printed between two flushes
// reaches a file whole or not at all. A limit on the size of files gives errors, and no signal.
int WithCheckedOutput(const std::function<int()>& body);

}  // namespace gpussl::cli
