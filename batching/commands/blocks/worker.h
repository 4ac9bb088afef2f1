// One process's engine and key, and the chunks that it has in hand.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "batching/commands/blocks/packet.h"
#include "batching/commands/blocks/task.h"
#include "batching/common/system/clock.h"
#include "batching/common/system/ossl_ptr.h"

namespace gpussl::blocks {

// ForbidCoreDumps keeps the key and the plaintexts off the disk if the process crashes.
void ForbidCoreDumps();

// The methods throw with the cause.
class Worker {
 public:
  // `device` is a value of that setting, or nothing for the CPU. The environment overrides it, and
  // it has no say over a key that the daemon holds.
  Worker(const Options& options, const Task& task, const std::optional<std::string>& device);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // OnDevice counts the blocks that a device has done.
  [[nodiscard]] uint64_t OnDevice() const;
  [[nodiscard]] bool HasDevice() const;
  // Problem says why a device that was wanted is not in use, if that is so.
  [[nodiscard]] std::string Problem() const;
  // Waited is the age of the oldest chunk in hand.
  [[nodiscard]] Duration Waited() const;

  void Take(Packet chunk);
  // Await returns the oldest chunk's answer, or nothing if that takes longer than `limit` or the
  // descriptor `other` is readable first.
  [[nodiscard]] std::optional<Packet> Await(Duration limit, int other = -1);

 private:
  struct Running {
    Packet chunk, answer;
    std::vector<gpussl_message> messages;
    gpussl_job* job = nullptr;
    Time taken = Clock::now();
  };

  OsslPtr<gpussl_engine, gpussl_close> engine_;
  gpussl_message message_;
  uint64_t output_bytes_ = 0;
  std::deque<Running> running_;
};

}  // namespace gpussl::blocks
