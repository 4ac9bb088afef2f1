// One rank's engine and key, and the chunks that it has in hand.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "batching/commands/mpi/options.h"
#include "batching/commands/mpi/packet.h"
#include "batching/common/system/clock.h"
#include "batching/common/system/ossl_ptr.h"

namespace gpussl::mpi {

// The methods throw with the cause.
class Worker {
 public:
  // The nth rank on a host takes its nth GPU, if there is one.
  Worker(const Options& options, EVP_PKEY* key, int rank_on_host);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  [[nodiscard]] size_t input_bytes() const { return message_.input_length; }
  // OnDevice counts the blocks that a device has done.
  [[nodiscard]] uint64_t OnDevice() const;
  [[nodiscard]] bool HasDevice() const;

  void Take(Packet chunk);
  // Await returns the oldest chunk's answer, or nothing if that takes longer than `limit`.
  [[nodiscard]] std::optional<Packet> Await(Duration limit);

 private:
  struct Running {
    Packet chunk, answer;
    std::vector<gpussl_message> messages;
    gpussl_job* job = nullptr;
  };

  [[nodiscard]] std::string Stats() const;

  OsslPtr<gpussl_engine, gpussl_close> engine_;
  gpussl_message message_;
  uint64_t output_bytes_ = 0;
  std::deque<Running> running_;
};

}  // namespace gpussl::mpi
