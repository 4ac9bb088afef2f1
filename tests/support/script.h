// Seeded sequences of calls, for comparing providers.
#pragma once

#include <openssl/err.h>

#include <algorithm>
#include <array>
#include <random>

#include "tests/support/evp.h"

namespace gpussl::test {

// A Script draws the same calls for each provider, and notes all that they show.
class Script {
 public:
  explicit Script(uint32_t seed) : random_(seed) {}

  size_t Below(size_t bound) { return random_() % bound; }
  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }
  Bytes Data(size_t size) {
    Bytes bytes(size + 1);  // Never null.
    std::ranges::generate(bytes, [this] { return static_cast<uint8_t>(random_()); });
    bytes.pop_back();
    return bytes;
  }
  // Sizes cross the threshold both ways, and often fall on a block.
  Bytes Piece() {
    const size_t size = std::array{Below(40), 1000 + Below(50), Below(3000),
                                   Below(40'000)}[Below(Below(8) == 0 ? 4 : 3)];
    return Data(Below(2) == 0 ? size / 16 * 16 : size);
  }

  void Note(int status, const uint8_t* output = nullptr, size_t size = 0) {
    Observed& seen =
        log.emplace_back(Observed{status, status > 0 ? Bytes(output, output + size) : Bytes()});
    while (const auto error = ERR_get_error()) {
      seen.errors.push_back(std::to_string(ERR_GET_REASON(error)));
    }
  }

  std::vector<Observed> log;

 private:
  std::mt19937 random_;
};

}  // namespace gpussl::test
