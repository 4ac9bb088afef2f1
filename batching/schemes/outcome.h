// How a request ended.
#pragma once

#include <cstdint>
#include <string_view>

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

// InWords says why a request with a held key was not done.
constexpr std::string_view InWords(Outcome outcome) {
  switch (outcome) {
    case Outcome::kBadInput:
      return "the input or its parameters do not suit the key, or need a newer OpenSSL in the "
             "daemon";
    case Outcome::kSignOnly:
      return "it may only sign a digest, and with a PSS salt of at most a quarter of its length";
    case Outcome::kUnrecorded:
      return "the daemon cannot write its audit file";
    case Outcome::kFailedCheck:
    case Outcome::kKeyInvalid:
      return "the daemon's copy gives no right result; add the key again";
    case Outcome::kNotHeld:
      return "its file keeps changing";
    default:
      return "the daemon is short of memory";
  }
}

}  // namespace gpussl
