// A GPU's energy and memory, through NVML, which comes with NVIDIA's driver. Each function returns
// nothing without NVML or that GPU.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <optional>
#include <string>

namespace gpussl::test {

template <typename Answer>
std::optional<Answer> AskNvml(const char* question, const std::string& pci_address) {
  static void* const nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  const auto call = []<typename... Arguments>(const char* name, Arguments... arguments) {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(nvml, name));
    return function != nullptr && function(arguments...) == 0;
  };
  static const bool started = nvml != nullptr && call("nvmlInit_v2");
  void* gpu = nullptr;
  Answer answer = {};
  if (!started || !call("nvmlDeviceGetHandleByPciBusId_v2", pci_address.c_str(), &gpu) ||
      !call(question, gpu, &answer)) {
    return std::nullopt;
  }
  return answer;
}

// The counter moves about ten times a second.
inline std::optional<double> JoulesSoFar(const std::string& pci_address) {
  const auto millijoules = AskNvml<uint64_t>("nvmlDeviceGetTotalEnergyConsumption", pci_address);
  if (!millijoules) return std::nullopt;
  return static_cast<double>(*millijoules) / 1e3;
}

// This is of all processes together.
inline std::optional<double> MibInUse(const std::string& pci_address) {
  struct Bytes {
    uint64_t total, free, used;
  };
  const auto bytes = AskNvml<Bytes>("nvmlDeviceGetMemoryInfo", pci_address);
  if (!bytes) return std::nullopt;
  return static_cast<double>(bytes->used) / (1 << 20);
}

}  // namespace gpussl::test
