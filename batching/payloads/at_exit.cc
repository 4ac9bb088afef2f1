#include "batching/payloads/at_exit.h"

#include <unistd.h>

#include "batching/common/system/exit_delay.h"
#include "batching/common/system/guest.h"

namespace gpussl::payloads {

// The queues of this process. A forked child has none of its parent's threads, and may find the
// mutex taken, so it starts anew.
struct HaltAtExit::Registry {
  const pid_t process = getpid();
  const Registry* inherited;  // So that it is not seen as a leak.
  std::mutex mutex;
  std::vector<Queue*> queues;
};

namespace {

using Registry = HaltAtExit::Registry;

std::atomic<Registry*> latest_registry = nullptr;

Registry& OwnRegistry() {
  Registry* seen = latest_registry;
  if (seen == nullptr || seen->process != getpid()) {
    auto* const fresh = new Registry{.inherited = seen};
    if (!latest_registry.compare_exchange_strong(seen, fresh)) delete fresh;
  }
  return *latest_registry;
}

void HaltAll() {
  const Guest guest;
  Registry* const registry = latest_registry;
  if (registry == nullptr || registry->process != getpid()) return;
  const std::lock_guard lock(registry->mutex);
  for (Queue* queue : registry->queues) queue->Halt();
}

}  // namespace

void HaltBeforeCleanupOf(StartingStep step) {
  // Two threads that come at once may both add it, which does no harm.
  static std::array<std::atomic<bool>, 3> is_added = {};
  std::atomic<bool>& for_step = is_added.at(static_cast<size_t>(step));
  if (for_step) return;
  if (std::atexit(HaltAll) != 0) throw std::bad_alloc();
  for_step = true;
}

HaltAtExit::HaltAtExit(Queue& queue) : queue_(queue), registry_(OwnRegistry()) {
  // OpenSSL would do this, and add its handler, at the first fetch by one of the queue's threads.
  OPENSSL_init_crypto(OPENSSL_INIT_ADD_ALL_CIPHERS | OPENSSL_INIT_ADD_ALL_DIGESTS, nullptr);
  HaltBeforeCleanupOf(StartingStep::kOpenSsl);
  ExitDelay::CoverThisThread();
  const std::lock_guard lock(registry_.mutex);
  registry_.queues.push_back(&queue_);
}

HaltAtExit::~HaltAtExit() {
  const std::lock_guard lock(registry_.mutex);
  std::erase(registry_.queues, &queue_);
}

}  // namespace gpussl::payloads
