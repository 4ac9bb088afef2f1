// Writes one line of JSON. The provider may link no library that would.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gpussl {

// A JsonWriter starts inside the outermost object. `fill` adds the members of a nested value.
class JsonWriter {
 public:
  void Add(std::string_view name, uint64_t value) { Name(name) += std::to_string(value); }
  void Add(std::string_view name, std::string_view value) {
    Name(name);
    Quote(value);
  }
  void AddBool(std::string_view name, bool value) { Name(name) += value ? "true" : "false"; }

  void Object(std::string_view name, const auto& fill) {
    Name(name) += '{';
    fill();
    text_ += '}';
  }

  void Strings(std::string_view name, const auto& values) {
    Name(name) += '[';
    for (const std::string_view value : values) {
      Separate();
      Quote(value);
    }
    text_ += ']';
  }

  // Objects adds an array with an object for each of `items`.
  void Objects(std::string_view name, const auto& items, const auto& fill) {
    Name(name) += '[';
    for (const auto& item : items) {
      Separate();
      text_ += '{';
      fill(item);
      text_ += '}';
    }
    text_ += ']';
  }

  [[nodiscard]] std::string Finish() const { return text_ + '}'; }

 private:
  void Separate() {
    if (text_.back() != '{' && text_.back() != '[') text_ += ", ";
  }

  std::string& Name(std::string_view name) {
    Separate();
    Quote(name);
    return text_ += ": ";
  }

  // Any process can choose its own name, so every byte but printable ASCII is escaped.
  void Quote(std::string_view value) {
    constexpr std::string_view kHex = "0123456789abcdef";
    text_ += '"';
    for (const char c : value) {
      const auto byte = static_cast<unsigned char>(c);
      if (c == '"' || c == '\\') {
        text_ += {'\\', c};
      } else if (byte < 0x20 || byte > 0x7e) {
        text_ += {'\\', 'u', '0', '0', kHex[byte >> 4], kHex[byte & 15]};
      } else {
        text_ += c;
      }
    }
    text_ += '"';
  }

  std::string text_ = "{";
};

}  // namespace gpussl
