// The checks that a payload passes before anything is written. They read no data and no key.
#pragma once

#include <gpussl/gpussl.h>

#include "batching/payloads/rsa_keys.h"
#include "batching/payloads/workers.h"

namespace gpussl::api {

// OutputSize takes a valid descriptor. `key` is null unless it is for RSA.
[[nodiscard]] uint64_t OutputSize(const gpussl_message& message, const RsaKey* key);

// What the checks learn of a payload.
struct Survey {
  RsaKeyMap rsa_keys;
  size_t rsa_messages = 0;
  size_t bulk_messages = 0;
  uint64_t bulk_weight = 0;
  uint64_t serial_bytes = 0, parallel_bytes = 0;
  uint64_t longest_aes = 0, longest_hash = 0;  // Of the serial messages.

  void Add(Survey other);
};

// These throw Refusal. CheckAlone ignores the offsets, and returns the output's size.
uint64_t CheckAlone(const gpussl_message& message, RsaKeys& keys);
Survey CheckPayload(const gpussl_payload& payload, RsaKeys& keys, Workers& workers);

}  // namespace gpussl::api
