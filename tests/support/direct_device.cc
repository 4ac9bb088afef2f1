#include "tests/support/direct_device.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "cuda/rsa/key_setup.h"

namespace gpussl::test {

int ImageOf(const RawKey& key, rsa::KeyImage& image) {
  rsa::PrivateKey limbs = {};
  CopyKey(key.numbers(), limbs);
  const std::optional<int> size = rsa::PrepareKey(limbs, image);
  if (!size) throw std::runtime_error("PrepareKey refused the key");
  return *size;
}

void FillJob(rsa::Job& job, uint32_t key_index, int size, const Bytes& input) {
  job = {.verdict = rsa::kPending, .key = key_index};
  std::ranges::copy(input,
                    reinterpret_cast<uint8_t*>(job.input) + rsa::ModulusBytes(size) - input.size());
  std::memset(job.output, kUnwritten, sizeof(job.output));
  std::memcpy(job.blinding, RandomBytes(sizeof(job.blinding)).data(), sizeof(job.blinding));
}

void AwaitVerdicts(RsaDevice& device, int stream, int count) {
  for (rsa::Job& job : device.jobs(stream).first(count)) {
    for (int polls = 0; VerdictOf(job) == rsa::kPending; ++polls) {
      if (polls < 10'000'000) continue;
      device.CheckHealth(stream);
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }
}

Bytes OutputOf(const rsa::Job& job, int size, size_t bytes) {
  const auto* end = reinterpret_cast<const uint8_t*>(job.output) + rsa::ModulusBytes(size);
  return {end - bytes, end};
}

}  // namespace gpussl::test
