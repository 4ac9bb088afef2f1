// The input and the outputs, which only rank 0 touches. The methods throw with the cause.
#pragma once

#include <optional>

#include "batching/commands/mpi/options.h"
#include "batching/commands/mpi/packet.h"
#include "batching/common/system/files.h"

namespace gpussl::mpi {

class BlockFiles {
 public:
  BlockFiles(const Options& options, size_t block_bytes);

  [[nodiscard]] uint64_t blocks() const { return blocks_; }
  [[nodiscard]] Packet Read(uint64_t first, uint32_t count) const;
  // Append takes the answers in order, and throws at the first bad block.
  void Append(Packet& answer);
  // Commit gives the outputs their names. Without it they vanish, on a signal to stop too.
  void Commit();

 private:
  const std::string in_name_;
  const size_t block_bytes_;
  Descriptor in_;
  uint64_t blocks_ = 0;
  std::optional<Replacement> out_, lengths_;
};

}  // namespace gpussl::mpi
