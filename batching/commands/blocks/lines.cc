#include "batching/commands/blocks/lines.h"

#include <cstring>
#include <utility>

#include "batching/common/system/text.h"

namespace gpussl::blocks {

std::optional<std::string_view> Lines::Next(std::string_view& text, bool is_last) {
  while (const std::optional<std::string_view> whole = Cut(text, is_last)) {
    // Files that were joined have a mark further in.
    const std::string_view line = WithoutByteOrderMark(*whole);
    if (blank_lines_ == BlankLines::kSign || !Trim(line).empty()) {
      if (first_blank_ == 0) return line;
      throw BadLine(first_blank_,
                    "is blank; give --blank-lines sign to sign it as it is, or --blank-lines skip "
                    "to give it no output");
    }
    if (blank_lines_ == BlankLines::kUnsettled && first_blank_ == 0) first_blank_ = number_;
  }
  return std::nullopt;
}

// A line that ends in CR is answered at once, so the LF of a CRLF may come with the next line.
std::optional<std::string_view> Lines::Cut(std::string_view& text, bool is_last) {
  if (!text.empty() && std::exchange(after_cr_, false)) {
    text[0] == '\n' ? NoteLf() : NoteLoneCr(number_, text);
    if (text[0] == '\n') text.remove_prefix(1);
  }
  if (text.empty()) return std::nullopt;
  if (number_ == 0 && (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))) {
    throw BadLine(1, "is in UTF-16; save the file as UTF-8");
  }
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a zero follows it.
  const size_t end = std::strcspn(text.data(), lone_cr_ == LoneCr::kKeep ? "\n" : "\r\n");
  const bool has_ending = end < text.size();
  std::string_view line = text.substr(0, end);
  if (line.ends_with('\r') && (has_ending || !is_last)) line.remove_suffix(1);
  if (line.size() > kLongestLine) throw BadLine(number_ + 1, "is longer than the limit of 1 MiB");
  if (!has_ending && !is_last) return std::nullopt;
  ++number_;
  if (has_ending && text[end] == 0) {
    throw BadLine(number_, "has a zero byte, so the file is raw bytes or UTF-16, and not text");
  }
  after_cr_ = has_ending && text[end] == '\r';
  if (has_ending && !after_cr_) NoteLf();
  text.remove_prefix(has_ending ? end + 1 : end);
  if (after_cr_ && !text.empty() && text[0] != '\n') NoteLoneCr(number_, text);
  return line;
}

// In a text with no LF at all, it is the CRs that end the lines.
void Lines::NoteLoneCr(uint64_t line, std::string_view rest) {
  if (lone_cr_ != LoneCr::kUnsettled || first_lone_cr_ != 0) return;
  first_lone_cr_ = line;
  if (has_lf_ || rest.find('\n') != std::string_view::npos) NoteLf();
}

void Lines::NoteLf() {
  has_lf_ = true;
  if (first_lone_cr_ == 0) return;
  throw BadLine(first_lone_cr_,
                "has a CR with no LF after it; give --lone-cr keep if that is part of the message, "
                "or --lone-cr split if it ends a line");
}

}  // namespace gpussl::blocks
