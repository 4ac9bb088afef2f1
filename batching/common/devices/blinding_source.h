// Blinding values from OpenSSL's private DRBG, drawn in bulk.
#pragma once

#include <openssl/rand.h>

#include <array>
#include <cstring>
#include <span>

#include "cuda/base/wiped.h"
#include "cuda/device/device.h"

namespace gpussl {

class BlindingSource {
 public:
  explicit BlindingSource(OSSL_LIB_CTX* context) : context_(context) {}

  // Draw fills `words` and forgets them. It throws DeviceError if the DRBG fails.
  void Draw(std::span<uint32_t> words) {
    if (left_ < words.size_bytes()) {
      if (RAND_priv_bytes_ex(context_, pool_.data(), pool_.size(), 0) != 1) {
        throw DeviceError("OpenSSL's random generator failed");
      }
      left_ = pool_.size();
    }
    left_ -= words.size_bytes();
    std::memcpy(words.data(), &pool_[left_], words.size_bytes());
    Wipe(&pool_[left_], words.size_bytes());
  }

 private:
  OSSL_LIB_CTX* const context_;
  Wiped<std::array<uint8_t, 8192>> pool_;
  size_t left_ = 0;
};

}  // namespace gpussl
