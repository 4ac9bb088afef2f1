// Drives one size of a family of signing kernels on a device, with no driver in between.
#pragma once

#include <memory>
#include <vector>

#include "batching/schemes/family.h"
#include "tests/support/keys.h"

namespace gpussl::test {

class DirectFamily {
 public:
  DirectFamily(const Scheme& scheme, int device_number, int max_batch);

  [[nodiscard]] const Family& family() const { return family_; }
  [[nodiscard]] Processor& processor() const { return *processor_; }
  [[nodiscard]] int plans() const { return static_cast<int>(plans_.size()); }
  // Tests may change a plan's kernels, and what the arguments point to.
  [[nodiscard]] Family::Plan& plan(int index) { return plans_.at(index); }
  [[nodiscard]] SigningArguments& arguments() { return arguments_; }
  [[nodiscard]] std::span<uint8_t> seed() const;

  // ImageOf takes what PrivateKey::CopyForDevice would write, and throws unless that is a key.
  [[nodiscard]] Bytes ImageOf(std::span<const uint8_t> key) const;
  // Upload returns a new copy in the device's memory.
  void* Upload(std::span<const uint8_t> bytes);

  // Stage fills the rest of the input's room with ones, and the output's with zeros.
  SigningTask& Stage(int task, const void* key, std::span<const uint8_t> input,
                     uint32_t variant = 0);
  // Run keeps the seed as it is, and waits for every verdict. It throws DeviceError.
  void Run(int plan, int count, uint32_t fault = 0);
  [[nodiscard]] bool Passed(int task) const { return arguments_.verdicts[task] == kTaskPassed; }
  [[nodiscard]] Bytes OutputOf(int task) const;

 private:
  const Scheme& scheme_;
  const Family& family_;
  const std::unique_ptr<Processor> processor_;
  std::vector<Family::Plan> plans_;
  SigningArguments arguments_ = {};
};

}  // namespace gpussl::test
