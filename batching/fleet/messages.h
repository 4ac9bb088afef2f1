// The messages of fleet.proto as plain values, so that only the module needs protobuf's headers.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "batching/calls/daemon/fleet_status.h"
#include "batching/keys/listing.h"

namespace gpussl::fleet {

inline constexpr size_t kMostInOneMessage = 4096;  // Of keys, of requests and of answers.
inline constexpr size_t kLongestRemoteInput = 4 << 20;
inline constexpr size_t kLargestMessage = kLongestRemoteInput + (512 << 10);
// A sender begins another message past either of these.
inline constexpr size_t kUsualCount = 1024;
inline constexpr size_t kUsualBytes = 256 << 10;

enum class Action : uint32_t { kSign, kDecrypt, kList };

struct KeyUse {
  bool operator==(const KeyUse&) const = default;

  std::string user, name, fingerprint;
};

struct WireRequest {
  bool operator==(const WireRequest&) const = default;

  uint64_t id = 0;
  uint32_t key = 0;
  Action action = Action::kSign;  // A later release may send others.
  uint32_t variant = 0;
  std::string input;
  uint32_t patience_ms = 0;
};

struct Requests {
  bool operator==(const Requests&) const = default;

  std::vector<KeyUse> keys;
  std::vector<WireRequest> requests;
  bool ping = false;
  uint32_t round_trip_us = 0;
};

struct WireAnswer {
  // A listing that succeeds uses no key, and is not counted among the calls.
  [[nodiscard]] bool is_counted() const { return result != RemoteResult::kDone || !output.empty(); }

  uint64_t id = 0;
  RemoteResult result = RemoteResult::kFailed;
  std::string output, cause;
  uint32_t batch = 0;
  std::unique_ptr<KeyPage> page;  // Null for an empty one.
};

struct Answers {
  std::vector<WireAnswer> answers;
  bool pong = false;
  std::string problem;
  int64_t expires = 0;
};

}  // namespace gpussl::fleet
