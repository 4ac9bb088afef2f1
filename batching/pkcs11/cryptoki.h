// PKCS#11's types, and the conventions that all its functions share.
#pragma once

#include <p11-kit/pkcs11.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <span>
#include <string_view>

#include "batching/common/system/text.h"

namespace gpussl::pkcs11 {

// p11-kit's header stops at version 2.40 until its release 0.25. What follows is of 3.0 and 3.2,
// under names that no release of it defines.
inline constexpr CK_ATTRIBUTE_TYPE kUniqueIdAttribute = 0x4;
inline constexpr CK_ATTRIBUTE_TYPE kParameterSetAttribute = 0x61d;
inline constexpr CK_ATTRIBUTE_TYPE kSeedAttribute = 0x637;
inline constexpr CK_KEY_TYPE kMldsaKeyType = 0x4a;
inline constexpr CK_MECHANISM_TYPE kMldsaMechanism = 0x1d;
inline constexpr CK_FLAGS kFindObjectsFlag = 0x40;

struct EddsaParameters {
  CK_BBOOL is_prehashed;
  CK_ULONG context_bytes;
  const CK_BYTE* context;
};

struct MldsaParameters {
  enum Hedging : CK_ULONG { kHedgePreferred, kHedgeRequired, kDeterministicRequired };

  CK_ULONG hedging;
  const CK_BYTE* context;
  CK_ULONG context_bytes;
};

struct Interface {
  const char* name;
  const void* functions;  // They begin with their CK_VERSION.
  CK_FLAGS flags;
};

// A Refusal is thrown, and ends one of the module's functions with that code.
struct Refusal : std::exception {
  explicit Refusal(CK_RV why) : code(why) {}

  CK_RV code;
};

inline void Require(bool holds, CK_RV otherwise) {
  if (!holds) throw Refusal(otherwise);
}

using Bytes = std::span<const uint8_t>;

// ArrayAt takes a caller's pointer, which may be null only if the array is empty.
template <typename T>
std::span<T> ArrayAt(T* start, CK_ULONG length, CK_RV otherwise = CKR_ARGUMENTS_BAD) {
  Require(start != nullptr || length == 0, otherwise);
  return {start, length};
}

template <typename T>
T& ValueAt(T* pointer) {
  Require(pointer != nullptr, CKR_ARGUMENTS_BAD);
  return *pointer;
}

// A caller's place for an array, and for its length. With no array, the caller only asks how long.
template <typename T>
class Output {
 public:
  Output(T* start, CK_ULONG* length) : start_(start), length_(ValueAt(length)) {}

  [[nodiscard]] bool is_question() const { return start_ == nullptr; }
  // Reserve tells the caller the length, and returns whether so many may be written.
  [[nodiscard]] bool Reserve(size_t length) {
    is_written_ = start_ != nullptr && length <= length_;
    length_ = length;
    return is_written_;
  }
  [[nodiscard]] std::span<T> room() const { return {start_, length_}; }
  void Put(std::span<const T> all) {
    if (Reserve(all.size())) std::copy(all.begin(), all.end(), start_);
  }

  [[nodiscard]] bool is_written() const { return is_written_; }
  [[nodiscard]] CK_RV code() const {
    return is_written_ || is_question() ? CKR_OK : CKR_BUFFER_TOO_SMALL;
  }

 private:
  T* const start_;
  CK_ULONG& length_;
  bool is_written_ = false;
};

}  // namespace gpussl::pkcs11
