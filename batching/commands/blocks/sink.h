// The outputs. The methods throw with the cause.
#pragma once

#include <optional>

#include "batching/commands/blocks/options.h"
#include "batching/commands/blocks/packet.h"
#include "batching/common/system/files.h"

namespace gpussl::blocks {

// RequireDistinctFiles throws if an output is an input or the other output, by whatever path.
void RequireDistinctFiles(const Options& options);

class Sink {
 public:
  explicit Sink(const Options& options);

  // Append takes the answers in order. Every block of them must have succeeded.
  void Append(Packet answer);
  // Commit gives the files their names. Until then they have none, so a run leaves nothing behind,
  // however it ends.
  void Commit();

  [[nodiscard]] bool is_terminal() const { return out_.outlet && isatty(out_.outlet->fd()) != 0; }

 private:
  // An Output is a file, or else an outlet, which gets each piece at once.
  struct Output {
    Output(const std::string& path, bool is_secret);
    void Write(std::span<const uint8_t> bytes);
    void Commit() { file ? file->Commit() : outlet->Commit(); }

    std::optional<Replacement> file;
    std::optional<Outlet> outlet;
  };

  const Format format_;
  Output out_;
  std::optional<Output> lengths_;
};

}  // namespace gpussl::blocks
