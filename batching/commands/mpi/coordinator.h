// Rank 0's loop: it hands chunks to ranks as they become free, itself included, and writes their
// answers in order.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "batching/commands/mpi/block_files.h"
#include "batching/commands/mpi/post.h"
#include "batching/commands/mpi/worker.h"

namespace gpussl::mpi {

class Coordinator {
 public:
  Coordinator(BlockFiles& files, Worker& worker, int ranks)
      : files_(files), worker_(worker), ranks_(ranks) {}

  // Run stops the other ranks before it returns, or throws with the cause.
  void Run();

 private:
  struct Rank {
    uint32_t chunk = 8;  // Follows the rank's speed.
    std::deque<Time> sent;
  };

  void HandOut();
  void Collect();
  void Accept(int rank, Packet answer);
  void ShowProgress();
  void StopAll();

  BlockFiles& files_;
  Worker& worker_;
  Post post_;
  std::vector<Rank> ranks_;
  std::map<uint64_t, Packet> early_;  // Answers that wait for an earlier one.
  uint64_t handed_out_ = 0, written_ = 0;
  Time last_shown_ = Clock::now();
};

}  // namespace gpussl::mpi
