#include "tests/support/direct_device.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "cuda/rsa/key_setup.h"
#include "cuda/rsa/wide_key.h"

namespace gpussl::test {

int ImageOf(const RawKey& key, rsa::KeyImage& image) {
  rsa::PrivateKey limbs = {};
  CopyKey(key.numbers(), limbs);
  const std::optional<int> size = rsa::PrepareKey(limbs, image);
  if (!size) throw std::runtime_error("PrepareKey refused the key");
  rsa::PrepareWideKey(limbs, *size, image);
  return *size;
}

void FillTask(rsa::Task& task, uint32_t key_index, int size, const Bytes& input) {
  task = {.verdict = kTaskPending, .key = key_index};
  std::ranges::copy(
      input, reinterpret_cast<uint8_t*>(task.input) + rsa::ModulusBytes(size) - input.size());
  std::memset(task.output, kUnwritten, sizeof(task.output));
  std::memcpy(task.blinding, RandomBytes(sizeof(task.blinding)).data(), sizeof(task.blinding));
}

void AwaitVerdicts(RsaDevice& device, int stream, int count) {
  for (rsa::Task& task : device.tasks(stream).first(count)) {
    for (int polls = 0; VerdictOf(task) == kTaskPending; ++polls) {
      if (polls < 10'000'000) continue;
      device.CheckHealth(stream);
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }
}

Bytes OutputOf(const rsa::Task& task, int size, size_t bytes) {
  const auto* end = reinterpret_cast<const uint8_t*>(task.output) + rsa::ModulusBytes(size);
  return {end - bytes, end};
}

}  // namespace gpussl::test
