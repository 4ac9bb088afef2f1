// A number is four bytes, with the lowest first. A string or a list begins with its length.
#include "batching/keys/listing.h"

#include <cstdint>
#include <stdexcept>

#include "batching/keys/key_tag.h"

namespace gpussl {
namespace {

constexpr size_t kNumberBytes = 4;

void PutNumber(size_t number, std::string& to) {
  for (size_t i = 0; i < kNumberBytes; ++i) to.push_back(static_cast<char>(number >> 8 * i));
}

void PutString(std::string_view text, std::string& to) {
  PutNumber(text.size(), to);
  to.append(text);
}

void PutStrings(const std::vector<std::string>& list, std::string& to) {
  PutNumber(list.size(), to);
  for (const std::string& each : list) PutString(each, to);
}

void Require(bool holds) {
  if (!holds) throw std::invalid_argument("the list of keys is damaged");
}

std::string_view Take(size_t size, std::string_view& from) {
  Require(size <= from.size());
  const std::string_view taken = from.substr(0, size);
  from.remove_prefix(size);
  return taken;
}

size_t TakeNumber(std::string_view& from) {
  const std::string_view bytes = Take(kNumberBytes, from);
  size_t number = 0;
  for (size_t i = 0; i < kNumberBytes; ++i) {
    number |= size_t{static_cast<uint8_t>(bytes[i])} << 8 * i;
  }
  return number;
}

std::string TakeString(std::string_view& from) {
  const size_t size = TakeNumber(from);
  return std::string(Take(size, from));
}

std::vector<std::string> TakeStrings(std::string_view& from) {
  std::vector<std::string> list;
  for (size_t left = TakeNumber(from); left != 0; --left) list.push_back(TakeString(from));
  return list;
}

}  // namespace

std::string FormatKeyPage(const KeyPage& page) {
  std::string bytes;
  PutNumber(page.keys.size(), bytes);
  for (const ListedKey& key : page.keys) {
    PutString(key.name, bytes);
    PutString(key.public_info, bytes);
    PutStrings(key.chain, bytes);
    PutNumber(key.sign_only ? 1 : 0, bytes);
    PutNumber(key.replaced.size(), bytes);
    for (const ListedKey& earlier : key.replaced) {
      PutString(earlier.public_info, bytes);
      PutStrings(earlier.chain, bytes);
    }
  }
  PutNumber(page.has_more ? 1 : 0, bytes);
  PutStrings(page.folders, bytes);
  return bytes;
}

// Whatever follows the page is left for a later release to define.
KeyPage ParseKeyPage(std::string_view bytes) {
  KeyPage page;
  for (size_t left = TakeNumber(bytes); left != 0; --left) {
    ListedKey key;
    key.name = TakeString(bytes);
    key.public_info = TakeString(bytes);
    key.chain = TakeStrings(bytes);
    key.sign_only = TakeNumber(bytes) != 0;
    for (size_t earlier = TakeNumber(bytes); earlier != 0; --earlier) {
      key.replaced.push_back({key.name, TakeString(bytes), TakeStrings(bytes), key.sign_only});
    }
    Require(IsKeyName(key.name) && (page.keys.empty() || page.keys.back().name < key.name));
    page.keys.push_back(std::move(key));
  }
  page.has_more = TakeNumber(bytes) != 0;
  page.folders = TakeStrings(bytes);
  Require(!page.has_more || !page.keys.empty());
  return page;
}

}  // namespace gpussl
