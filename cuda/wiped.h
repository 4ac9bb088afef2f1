// Wiping of secrets in host memory.
#pragma once

#include <cstring>
#include <type_traits>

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

}  // namespace gpussl
