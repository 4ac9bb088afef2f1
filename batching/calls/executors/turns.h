// How many of one user's threads may want the CPU at once.
#pragma once

#include <semaphore.h>
#include <sys/sysinfo.h>

#include <memory>
#include <optional>
#include <vector>

#include "batching/common/system/cores.h"

namespace gpussl {

// However many threads a user has, only two want each core, so Linux always has time for another
// user's. A thread that keeps to one core queues there first. Otherwise all the turns could be
// waiting for that core, while the others were idle.
//
// Any thread may use Turns.
class Turns {
  struct Post {
    void operator()(sem_t* turns) const { sem_post(turns); }
  };

 public:
  static constexpr int kForEachCore = 2;

  struct Turn {
    std::unique_ptr<sem_t, Post> on_core, anywhere;
  };

  explicit Turns(int cores = CountProcessCores()) : on_core_(get_nprocs_conf()) {
    sem_init(&anywhere_, /*pshared=*/0, kForEachCore * cores);
    for (sem_t& each : on_core_) sem_init(&each, /*pshared=*/0, kForEachCore);
  }
  Turns(const Turns&) = delete;
  Turns& operator=(const Turns&) = delete;

  // Await takes the core to which the thread keeps, if it has one.
  [[nodiscard]] Turn Await(std::optional<int> core) {
    Turn turn;
    if (core) turn.on_core.reset(Wait(on_core_[*core % on_core_.size()]));
    turn.anywhere.reset(Wait(anywhere_));
    return turn;
  }

 private:
  static sem_t* Wait(sem_t& turns) {
    while (sem_wait(&turns) != 0) {
    }
    return &turns;
  }

  sem_t anywhere_ = {};
  std::vector<sem_t> on_core_;
};

}  // namespace gpussl
