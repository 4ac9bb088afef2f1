// The checks that a payload passes before anything is written. They read no data and no key.
#pragma once

#include <gpussl/gpussl.h>

#include "batching/payloads/keys.h"
#include "batching/payloads/loop_runner.h"
#include "batching/payloads/operations.h"

namespace gpussl::payloads {

// What the checks learn of a payload.
struct Survey {
  [[nodiscard]] bool HasWorkForDevices() const {
    return std::ranges::any_of(std::span(costs).first(kDeviceFamilies),
                               [](const Cost& cost) { return cost.messages != 0; });
  }

  Costs costs = {};
  KeyMap keys;
  size_t changes_of_key = 0;  // From one message to the next.
};

// These throw Refusal. CheckAlone ignores the offsets, and returns the output's size.
uint64_t CheckAlone(const gpussl_message& message, Keys& keys);
Survey CheckPayload(const gpussl_payload& payload, Keys& keys, const Speeds& speeds,
                    LoopRunner& loops);

}  // namespace gpussl::payloads
