// Runs a suite once on the emulator and once on the GPU, where there is one.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "batching/common/devices/open.h"
#include "cuda/device/device.h"

namespace gpussl::test {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

// WhyNoGpu returns an empty string if a GPU works.
inline const std::string& WhyNoGpu() {
  static const std::string& why = *new std::string([]() -> std::string {
    try {
      OpenDevice(kFirstUsableGpu);
      return "";
    } catch (const DeviceError& error) {
      return error.what();
    }
  }());
  return why;
}

// The parameter is a value of the `device` setting.
class EachDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (on_emulator() || WhyNoGpu().empty()) return;
    ASSERT_EQ(std::getenv("GPUSSL_TEST_REQUIRE_GPU"), nullptr) << WhyNoGpu();
    GTEST_SKIP() << "needs a GPU: " << WhyNoGpu();
  }

  static bool on_emulator() { return GetParam() == "emulator"; }
  static int device_number() { return on_emulator() ? kEmulator : kFirstUsableGpu; }
};

}  // namespace gpussl::test

#define GPUSSL_ON_EACH_DEVICE(Suite)                                     \
  INSTANTIATE_TEST_SUITE_P(Emulator, Suite, testing::Values("emulator"), \
                           [](const auto&) { return "OnTheEmulator"; }); \
  INSTANTIATE_TEST_SUITE_P(Gpu, Suite, testing::Values("auto"),          \
                           [](const auto&) { return "OnTheGpu"; })
