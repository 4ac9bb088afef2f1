// What goes to a worker and comes back: neighbouring blocks of the input, and what became of them.
#pragma once

#include <gpussl/gpussl.h>

#include <array>
#include <cstring>
#include <span>
#include <string_view>

#include "cuda/base/wiped.h"

namespace gpussl::blocks {

// A Packet is a header, perhaps a result for each block, and then each block in turn. An answer has
// results, and gives each block the same room. So has a chunk of whole messages, whose results hold
// their lengths, and which lie back to back.
class Packet {
 public:
  struct Header {
    uint64_t first;  // The index of the first block.
    uint32_t count;
    uint32_t results;
    std::array<char, 512> failure = {};  // Why the first block that failed did, as text.
  };

  explicit Packet(size_t bytes) : bytes_(bytes) {}
  Packet(const Header& header, size_t bytes_of_blocks)
      : bytes_(sizeof(header) + header.results * sizeof(gpussl_result) + bytes_of_blocks) {
    std::memcpy(bytes_.data(), &header, sizeof(header));
  }

  void SetFailure(std::string_view text) {
    Header changed = header();
    text.copy(changed.failure.data(), changed.failure.size() - 1);
    std::memcpy(bytes_.data(), &changed, sizeof(changed));
  }

  [[nodiscard]] std::span<uint8_t> bytes() { return bytes_; }
  [[nodiscard]] Header header() const {
    Header header;
    std::memcpy(&header, bytes_.data(), sizeof(header));
    return header;
  }
  [[nodiscard]] gpussl_result* results() {
    return reinterpret_cast<gpussl_result*>(bytes_.data() + sizeof(Header));
  }
  [[nodiscard]] std::span<uint8_t> blocks() {
    return bytes().subspan(sizeof(Header) + header().results * sizeof(gpussl_result));
  }

 private:
  WipedBytes bytes_;
};

}  // namespace gpussl::blocks
