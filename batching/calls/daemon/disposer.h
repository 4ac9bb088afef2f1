// Destroys things on a thread of its own.
#pragma once

#include <pthread.h>

#include <memory>
#include <new>
#include <utility>

namespace gpussl {

// A client can send descriptors whose closing blocks, such as a lingering TCP socket, and closing
// its connection closes those still queued there. No thread that serves others may wait for that.
// A signal ends such a wait, so the things behind it do not pile up either.
class Disposer {
 public:
  Disposer();

  template <typename Thing>
  void Dispose(Thing thing) noexcept try {
    Add(std::make_shared<Thing>(std::move(thing)));
  } catch (const std::bad_alloc&) {
    // It goes on this thread after all.
  }
  // Hurry is called from time to time, and interrupts whatever is being closed.
  void Hurry() const;
  // waiting counts the things that are not gone yet.
  [[nodiscard]] size_t waiting() const;

 private:
  struct State;

  void Add(std::shared_ptr<void> thing);

  const std::shared_ptr<State> state_;
  pthread_t thread_ = {};  // It never ends.
};

}  // namespace gpussl
