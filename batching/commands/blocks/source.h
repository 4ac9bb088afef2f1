// The input, as blocks of one size or as whole messages. It may be a pipe, so nothing here waits
// for more of it.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "batching/commands/blocks/lines.h"
#include "batching/commands/blocks/packet.h"
#include "batching/commands/blocks/task.h"
#include "batching/common/system/descriptor.h"

namespace gpussl::blocks {

// The methods throw with the cause, and its line or block.
class Source {
 public:
  Source(const Options& options, const Task& task);

  // Gather returns how many blocks are ready, up to `count`. With fewer, either the input has
  // ended, or is_full, or fd() will be readable when there is more.
  size_t Gather(size_t count);
  [[nodiscard]] bool is_full() const;
  [[nodiscard]] Packet Take(uint32_t count);
  [[nodiscard]] int fd() const { return file_.get(); }
  [[nodiscard]] bool has_ended() const { return at_end_ && text_.empty(); }
  [[nodiscard]] bool is_used_up() const { return has_ended() && ready_count_ == 0; }
  [[nodiscard]] uint64_t taken() const { return taken_; }

  // total is known for a file. If that has lines, it is an estimate until the end.
  [[nodiscard]] std::optional<uint64_t> total() const;
  [[nodiscard]] bool has_lines() const { return messages_ || format_ != Format::kRaw; }

  // NameOf gives a block's place in the input. It knows none before the last that it was told to
  // forget up to.
  [[nodiscard]] std::string NameOf(uint64_t block) const;
  void ForgetUpTo(uint64_t block);

 private:
  struct Landmark {
    uint64_t block, line;  // The blocks that follow are on the lines that follow.
  };

  [[nodiscard]] uint64_t parsed() const { return taken_ + ready_count_; }
  bool Read();
  void ParseBlocks(size_t count);
  void ParseLines(size_t count);
  void AddLine(std::string_view line);
  [[noreturn]] void RefuseText(std::string_view sample) const;
  [[noreturn]] void RefuseRest(uint64_t block, size_t bytes) const;

  const std::string name_;
  const size_t block_bytes_;  // 0 for whole messages.
  const Format format_;
  const bool messages_;
  const Hash* const hash_;  // Set if the blocks are digests.
  const bool may_be_text_;  // A block to sign with no padding can be anything.
  Descriptor file_;
  std::optional<uint64_t> size_;

  std::vector<char> buffer_;
  std::string_view text_ = "";  // The part of the buffer that is still to parse. A zero follows it.
  uint64_t bytes_read_ = 0;
  bool at_end_ = false;
  Lines lines_;
  uint64_t bytes_of_text_ = 0;  // In the latest raw blocks.
  std::vector<uint8_t> ready_;
  size_t ready_count_ = 0;
  std::deque<uint32_t> ready_lengths_;  // Of whole messages.
  uint64_t taken_ = 0;
  std::deque<Landmark> landmarks_ = {{0, 1}};
};

}  // namespace gpussl::blocks
