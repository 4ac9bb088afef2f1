// A GPU's energy counter, through NVML, which comes with NVIDIA's driver.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <optional>
#include <string>

namespace gpussl::test {

// JoulesSoFar returns nothing without NVML or that GPU. The counter moves about ten times a second.
inline std::optional<double> JoulesSoFar(const std::string& pci_address) {
  static void* const nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  const auto call = []<typename... Arguments>(const char* name, Arguments... arguments) {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(nvml, name));
    return function != nullptr && function(arguments...) == 0;
  };
  static const bool started = nvml != nullptr && call("nvmlInit_v2");
  void* gpu = nullptr;
  uint64_t millijoules = 0;
  if (!started || !call("nvmlDeviceGetHandleByPciBusId_v2", pci_address.c_str(), &gpu) ||
      !call("nvmlDeviceGetTotalEnergyConsumption", gpu, &millijoules)) {
    return std::nullopt;
  }
  return static_cast<double>(millijoules) / 1e3;
}

}  // namespace gpussl::test
