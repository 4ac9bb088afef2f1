// Wiping of secrets in host memory.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

namespace gpussl {

inline void Wipe(void* bytes, size_t size) { explicit_bzero(bytes, size); }

// Wiped is a T that starts as zeros and is wiped when it goes out of scope.
template <typename T>
struct Wiped : T {
  static_assert(std::is_trivially_copyable_v<T>);
  Wiped() : T() {}
  Wiped(const T& value) : T(value) {}  // NOLINT(google-explicit-constructor)
  Wiped(const Wiped&) = default;
  Wiped& operator=(const Wiped&) = default;
  ~Wiped() { Wipe(static_cast<T*>(this), sizeof(T)); }
};

// WipedBytes are as many zeros as the constructor is told. They must not be resized.
struct WipedBytes : std::vector<uint8_t> {
  explicit WipedBytes(size_t count) : vector(count) {}
  WipedBytes(WipedBytes&&) = default;
  ~WipedBytes() {
    if (!empty()) Wipe(data(), size());
  }
};

}  // namespace gpussl
