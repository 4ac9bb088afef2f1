// Reading what people type. Nothing here depends on the locale.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace gpussl {

inline std::span<const uint8_t> BytesIn(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

inline std::string_view Trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n\v\f";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

// Unquote removes one pair of quotes from around trimmed text.
inline std::string_view Unquote(std::string_view text) {
  const bool quoted = text.size() >= 2 && text.front() == text.back() &&
                      (text.front() == '"' || text.front() == '\'');
  return quoted ? Trim(text.substr(1, text.size() - 2)) : text;
}

inline std::string_view WithoutByteOrderMark(std::string_view text) {
  return text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text;
}

constexpr char FoldLetter(char c) {
  return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

// Fold trims `text` and puts it in lower case.
inline std::string Fold(std::string_view text) {
  std::string folded(Trim(text));
  for (char& c : folded) c = FoldLetter(c);
  return folded;
}

// IsOff takes a folded word.
inline bool IsOff(std::string_view word) {
  return word == "off" || word == "no" || word == "false" || word == "0";
}

inline std::optional<uint32_t> ParseNumber(std::string_view text) {
  text = Trim(text);
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// ForEachPart calls `visit` with each piece of `text` between separators, empty ones too.
inline void ForEachPart(std::string_view text, char separator, const auto& visit) {
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    visit(text.substr(start, end - start));
    start = end + 1;
  }
}

}  // namespace gpussl
