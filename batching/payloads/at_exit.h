// Brings the engines' threads to rest when the process exits, before OpenSSL and CUDA clean up.
#pragma once

#include <cstdint>

#include "batching/payloads/queue.h"

namespace gpussl::payloads {

// Exit handlers run in reverse, so ours is added again after the first time of each step that may
// add others. It throws std::bad_alloc.
enum class StartingStep : uint8_t { kOpenSsl, kBulkDevice, kSigningDevice };
void HaltBeforeCleanupOf(StartingStep step);

// While a HaltAtExit lasts, exit halts its queue.
class HaltAtExit {
 public:
  explicit HaltAtExit(Queue& queue);
  HaltAtExit(const HaltAtExit&) = delete;
  HaltAtExit& operator=(const HaltAtExit&) = delete;
  ~HaltAtExit();

  struct Registry;

 private:
  Queue& queue_;
  Registry& registry_;
};

}  // namespace gpussl::payloads
