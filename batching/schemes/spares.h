// Objects that a thread borrows for one operation.
#pragma once

#include <mutex>
#include <vector>

namespace gpussl {

// OpenSSL's contexts take longer to make than some signatures do, and threads that shared one key
// would queue for its blinding. `Pointer` owns its object. Any thread may use these methods.
template <typename Pointer>
class Spares {
 public:
  // Take returns null if there is none.
  [[nodiscard]] Pointer Take() {
    const std::lock_guard lock(mutex_);
    if (spares_.empty()) return nullptr;
    Pointer spare = std::move(spares_.back());
    spares_.pop_back();
    return spare;
  }

  void Return(Pointer spare) {
    const std::lock_guard lock(mutex_);
    spares_.push_back(std::move(spare));
  }

 private:
  std::mutex mutex_;
  std::vector<Pointer> spares_;
};

}  // namespace gpussl
