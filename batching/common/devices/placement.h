// The devices that a process drives, and what it is told about them.
#pragma once

#include <string>
#include <vector>

#include "batching/common/tuning/tuning.h"
#include "cuda/device/device.h"

namespace gpussl {

struct Placement {
  int number;
  std::string cores;  // Those near it, or empty to ask Linux.
  std::string tuning_file;
};

struct Hardware {
  std::vector<int> devices = {kFirstUsableGpu};
  std::vector<std::string> cores;                // By device. It may be shorter.
  std::string tuning_file = kDefaultTuningFile;  // Empty for none.

  [[nodiscard]] Placement At(size_t i) const {
    return {devices.at(i), i < cores.size() ? cores[i] : "", tuning_file};
  }
  bool operator==(const Hardware&) const = default;
};

}  // namespace gpussl
