// Reading and writing DER with OpenSSL's ASN.1 templates. Nothing here is wiped, so it is for what
// is public. It needs no provider, and so cannot lead back into a decoder.
#pragma once

#include <openssl/asn1.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

namespace gpussl {

[[noreturn]] inline void RefuseAsDamaged() { throw std::invalid_argument("it is damaged"); }

// A Der owns one structure `T`, which the template `kItem` describes.
template <typename T, const ASN1_ITEM* (*kItem)()>
class Der {
 public:
  // Every field that is not optional exists, and is empty.
  Der() : value_(ASN1_item_new(kItem())) {
    if (!value_) throw std::bad_alloc();
  }
  // This throws std::invalid_argument, and may leave OpenSSL's errors.
  explicit Der(std::string_view bytes) {
    const auto* const start = reinterpret_cast<const uint8_t*>(bytes.data());
    const uint8_t* end = start;
    value_.reset(ASN1_item_d2i(nullptr, &end, std::ssize(bytes), kItem()));
    if (!value_ || end - start != std::ssize(bytes)) RefuseAsDamaged();
  }

  [[nodiscard]] T* get() const { return reinterpret_cast<T*>(value_.get()); }
  T* operator->() const { return get(); }

  [[nodiscard]] std::string Bytes() const {
    const int size = ASN1_item_i2d(value_.get(), nullptr, kItem());
    if (size <= 0) throw std::bad_alloc();
    std::string bytes(size, '\0');
    auto* to = reinterpret_cast<uint8_t*>(bytes.data());
    if (ASN1_item_i2d(value_.get(), &to, kItem()) != size) throw std::bad_alloc();
    return bytes;
  }

 private:
  struct Free {
    void operator()(ASN1_VALUE* value) const { ASN1_item_free(value, kItem()); }
  };

  std::unique_ptr<ASN1_VALUE, Free> value_;
};

// A field of the type ASN1_SEQUENCE is a string too, which holds the whole sequence in DER.
inline std::string_view BytesOf(const ASN1_STRING* field) {
  return {reinterpret_cast<const char*>(ASN1_STRING_get0_data(field)),
          static_cast<size_t>(ASN1_STRING_length(field))};
}

inline void SetBytes(ASN1_STRING* field, std::string_view bytes) {
  if (ASN1_STRING_set(field, bytes.data(), static_cast<int>(bytes.size())) != 1) {
    throw std::bad_alloc();
  }
}

}  // namespace gpussl
