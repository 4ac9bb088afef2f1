// The checks that a payload passes before anything is written. They read no data and no key.
#pragma once

#include <gpussl/gpussl.h>

#include "batching/payloads/queue.h"

namespace gpussl::payloads {

// What the checks learn of a payload.
struct Survey {
  std::array<Cost, kFamilies> costs = {};
  RsaKeyMap rsa_keys;
};

// These throw Refusal. CheckAlone ignores the offsets, and returns the output's size.
uint64_t CheckAlone(const gpussl_message& message, RsaKeys& keys);
// The queue lends its CPU threads for a long list.
Survey CheckPayload(const gpussl_payload& payload, RsaKeys& keys, const Speeds& speeds,
                    Queue& queue);

}  // namespace gpussl::payloads
