// The text that `gpussl enable` adds to an openssl.cnf, and that `gpussl disable` takes out.
//
// OpenSSL lets a file open a section again, and the last value of a name counts. So one marked
// block at the end can say everything, whatever the file includes, and no line of the operator's
// changes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace gpussl::cli {

// These return nothing if there is nothing to do. They throw std::invalid_argument with the cause.
std::optional<std::string> WithGpusslBlock(std::string_view text, const std::string& module);
std::optional<std::string> WithoutGpusslBlock(std::string_view text);

}  // namespace gpussl::cli
