// Secret random values for gpussl's own threads.
#pragma once

#include <sys/random.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "cuda/base/wiped.h"
#include "cuda/device/device.h"

namespace gpussl {

// The bytes come from Linux. OpenSSL's generators would call the program's RAND_METHOD and its
// allocator from a thread that it did not start, and would take room in its secure heap.
inline void DrawFromKernel(std::span<uint8_t> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = getrandom(bytes.data(), bytes.size(), 0);
    if (count < 0 && errno != EINTR) throw DeviceError("the kernel's random generator failed");
    bytes = bytes.subspan(std::max<ssize_t>(count, 0));
  }
}

class BlindingSource {
 public:
  // Draw fills `words` with repeats of 256 fresh bits, and forgets them. Blinding needs a value
  // that nobody can guess, and more bits would only cost the kernel's time. It throws DeviceError.
  void Draw(std::span<uint32_t> words) {
    if (left_ == 0) {
      DrawFromKernel(pool_);
      left_ = pool_.size();
    }
    left_ -= kFreshBytes;
    const std::span<std::byte> bytes = std::as_writable_bytes(words);
    for (size_t at = 0; at < bytes.size(); at += kFreshBytes) {
      std::memcpy(&bytes[at], &pool_[left_], std::min(kFreshBytes, bytes.size() - at));
    }
    Wipe(&pool_[left_], kFreshBytes);
  }

 private:
  static constexpr size_t kFreshBytes = 32;

  Wiped<std::array<uint8_t, 64 * kFreshBytes>> pool_;
  size_t left_ = 0;
};

}  // namespace gpussl
