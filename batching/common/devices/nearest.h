// Which of several devices should have some work.
#pragma once

#include <cstddef>
#include <optional>
#include <utility>

namespace gpussl {

// Nearest is shown each usable device in turn. It prefers those that are near and have room, and
// then the least loaded.
class Nearest {
 public:
  constexpr void Consider(size_t device, bool near, size_t load, size_t room) {
    const std::pair rank = {!near || load >= room, load};
    if (best_ && rank >= best_rank_) return;
    best_ = device;
    best_rank_ = rank;
  }
  [[nodiscard]] constexpr std::optional<size_t> best() const { return best_; }

 private:
  std::optional<size_t> best_;
  std::pair<bool, size_t> best_rank_;
};

}  // namespace gpussl
