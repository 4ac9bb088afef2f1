// What the options and the key together ask of each item.
#pragma once

#include <gpussl/gpussl.h>

#include <memory>

#include "batching/commands/blocks/options.h"
#include "batching/payloads/keys.h"

namespace gpussl::blocks {

struct Task {
  // The constructor reads the key. It throws cli::UsageError if the options do not suit that, and
  // otherwise the cause.
  explicit Task(const Options& options);

  [[nodiscard]] bool takes_whole_messages() const {
    return message.operation == GPUSSL_SIGN_MESSAGE;
  }

  std::shared_ptr<payloads::EngineKey> key;
  gpussl_message message =
      {};                      // Without the handle and the offsets. A whole message has no length.
  const Hash* hash = nullptr;  // Set if each input is a digest.
};

}  // namespace gpussl::blocks
