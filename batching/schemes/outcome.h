// How a request ended.
#pragma once

#include <cstdint>

namespace gpussl {

// The order is part of the channel's format: add at the end.
enum class Outcome : uint32_t {
  kDeviceError,
  kDone,
  kFailedCheck,  // The result was wrong, and is withheld.
  kKeyInvalid,
  kKeyLimit,
  kBusy,     // The executor is short of room, and another may do it.
  kNotHeld,  // The key or its grant has changed since it was loaded. Loading it again may work.
  kBadInput,
  kSignOnly,     // The key may only sign, and this is no signature.
  kRefused,      // There is no such key, or this user may not use it. The two look alike.
  kProofWanted,  // Root must show that it can read the key's file.
  kUnrecorded,   // The audit file cannot be written.
};

}  // namespace gpussl
