// OpenSSL ignores most mistakes in a configuration silently. This finds the one that matters.
#pragma once

#include <string>

namespace gpussl::cli {

// WhyNotLoaded says what keeps the file at `path` from loading gpussl, and what to do.
std::string WhyNotLoaded(const std::string& path);

// TakeOpenSslErrors empties the error queue into a phrase.
std::string TakeOpenSslErrors();

}  // namespace gpussl::cli
