// The file in which a Tuning is kept. docs/tuning.md gives its format.
#pragma once

#include <string>
#include <string_view>

#include "batching/common/tuning/tuning.h"

namespace gpussl {

inline constexpr uint32_t kTuningVersion = 1;

struct TuningFile {
  std::string cpu, gpu;  // What it was measured on.
  Tuning tuning = {};

  bool operator==(const TuningFile&) const = default;
};

std::string FormatTuning(const TuningFile& file);
// ParseTuning throws std::invalid_argument, which says what is wrong and on which line.
TuningFile ParseTuning(std::string_view text);

struct TuningInUse {
  Tuning tuning = {};
  std::string source;  // The file, or why the built-in defaults apply.
};

// LoadTuning gives the defaults unless the file is whole and was made with this processor and GPU.
// An empty path stands for no file.
TuningInUse LoadTuning(const std::string& path, const std::string& gpu);

}  // namespace gpussl
