// The order in which a payload's messages are taken.
#pragma once

#include <gpussl/gpussl.h>

#include <cstdint>
#include <vector>

#include "batching/payloads/validation.h"

namespace gpussl::payloads {

// RSA's quickest plan needs many neighbours that share a key, and one launch sees too little of a
// payload to find them. For a payload that is all RSA on the device and often changes its key,
// OrderByKey lists the messages' indices, key by key. For any other it returns nothing.
[[nodiscard]] std::vector<uint32_t> OrderByKey(const gpussl_payload& payload, const Survey& survey);

}  // namespace gpussl::payloads
