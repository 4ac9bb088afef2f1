// One request at a relay, from when it is read until it is answered.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "batching/calls/executors/endpoint.h"
#include "batching/fleet/messages.h"
#include "batching/keys/grant.h"

namespace gpussl::fleet {

struct Line;

// The user database may be slow, so another thread fills this in.
struct LookedUpName {
  std::atomic<bool> is_known = false;
  std::string text;
};

// A key as one process has asked for it. Only a gateway's host knows whether it may use it.
struct RemoteKey {
  KeyTag tag;
  std::shared_ptr<const LookedUpName> user;
  std::shared_ptr<const Grant> own;  // If this host holds the key too.
  std::string subject;               // Of the audit's lines, if there is one.
  uint64_t folder_changes = 0;       // The ledger's, when it was found that this host lacks it.
  // The gateways that refused it last, and when.
  mutable uint32_t refused_by = 0;
  mutable Time refused;
};

struct Errand {
  std::shared_ptr<Line> line;
  uint32_t slot = 0;
  AlarmCopy alarm;
  size_t weight = 0;

  std::shared_ptr<const RemoteKey> key;
  Action action = Action::kSign;
  uint32_t variant = 0;
  std::string input;
  // For how long a gateway may have been away before it is no longer waited for.
  Duration wait = {};
  Time deadline;

  // These have a bit for each gateway.
  uint32_t sent_to = 0, refused_by = 0;
  size_t latest = 0;  // The last gateway to get it.
  Time sent;
  RemoteResult refusal = RemoteResult::kFailed;  // The last one, with `refused_by`.
  std::string cause;
  std::unique_ptr<KeyPage> listed;  // By the gateways that have answered a listing.
};

}  // namespace gpussl::fleet
