// Cuts text into lines, as it arrives.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "batching/commands/blocks/options.h"

namespace gpussl::blocks {

inline constexpr size_t kLongestLine = 1 << 20;

// Its text follows "line 7" in a sentence.
struct BadLine : std::runtime_error {
  BadLine(uint64_t number, const std::string& why) : runtime_error(why), line(number) {}

  uint64_t line;
};

class Lines {
 public:
  Lines(BlankLines blank_lines, LoneCr lone_cr) : blank_lines_(blank_lines), lone_cr_(lone_cr) {}

  // Next removes the next line that is an item from `text`, and returns it without its ending. It
  // returns nothing if `text` has no more that is whole. A zero must follow `text`. Next throws
  // BadLine.
  [[nodiscard]] std::optional<std::string_view> Next(std::string_view& text, bool is_last);
  // number is that of the latest line, from 1.
  [[nodiscard]] uint64_t number() const { return number_; }

 private:
  [[nodiscard]] std::optional<std::string_view> Cut(std::string_view& text, bool is_last);
  void NoteLoneCr(uint64_t line, std::string_view rest);
  void NoteLf();

  const BlankLines blank_lines_;
  const LoneCr lone_cr_;
  uint64_t number_ = 0;
  uint64_t first_blank_ = 0, first_lone_cr_ = 0;  // Lines, or 0.
  bool after_cr_ = false, has_lf_ = false;
};

}  // namespace gpussl::blocks
