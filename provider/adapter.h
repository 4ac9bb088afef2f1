// How gpussl's algorithms are made from the default provider's.
#pragma once

#include <openssl/core.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "batching/common/system/text.h"

namespace gpussl {

// Names come in lists, with colons between them.
[[nodiscard]] inline std::string_view FirstName(std::string_view names) {
  return names.substr(0, names.find(':'));
}

// One of the default provider's algorithms. All of it lies in libcrypto's constant data.
struct StockAlgorithm {
  bool operator==(const StockAlgorithm&) const = default;

  [[nodiscard]] std::string_view name() const { return FirstName(names); }

  const char* names;
  const OSSL_DISPATCH* table;
};

// An algorithm that no usual query prefers has this property, in place of provider=gpussl.
inline constexpr const char* kBehindProperty = "provider=gpussl-held";

// An Adapter returns our version of an algorithm's table, or an empty one to leave it out. It is
// called once for each algorithm in a process.
using Adapter = std::vector<OSSL_DISPATCH> (*)(const StockAlgorithm& stock, void* stock_context);

[[nodiscard]] inline bool ShareAName(std::string_view some, std::string_view others) {
  bool shared = false;
  ForEachPart(some, ':', [&](std::string_view one) {
    ForEachPart(others, ':', [&](std::string_view other) {
      shared |= std::ranges::equal(one, other, {}, FoldLetter, FoldLetter);
    });
  });
  return shared;
}

}  // namespace gpussl
