// A flat ASN.1 SEQUENCE of integers and strings, written and read by OpenSSL.
#pragma once

#include <openssl/asn1.h>

#include <algorithm>
#include <climits>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>

#include "batching/common/system/ossl_ptr.h"

namespace gpussl {

// Nothing here is wiped, so it is for what is public.
class DerSequence {
 public:
  DerSequence() : items_(sk_ASN1_TYPE_new_null()) {
    if (!items_) throw std::bad_alloc();
  }
  // This constructor and the Take methods throw std::invalid_argument.
  explicit DerSequence(std::string_view der) {
    const auto* const start = reinterpret_cast<const uint8_t*>(der.data());
    const uint8_t* end = start;
    items_.reset(d2i_ASN1_SEQUENCE_ANY(nullptr, &end, std::ssize(der)));
    if (!items_ || end - start != std::ssize(der)) Refuse();
  }

  void Add(const BIGNUM* number) { Append(V_ASN1_INTEGER, BN_to_ASN1_INTEGER(number, nullptr)); }
  void Add(int number) {
    OsslPtr<ASN1_INTEGER, ASN1_INTEGER_free> value(ASN1_INTEGER_new());
    if (!value || ASN1_INTEGER_set(value.get(), number) != 1) throw std::bad_alloc();
    Append(V_ASN1_INTEGER, value.release());
  }
  void Add(std::string_view text) {
    OsslPtr<ASN1_STRING, ASN1_STRING_free> value(ASN1_UTF8STRING_new());
    if (!value || ASN1_STRING_set(value.get(), text.data(), static_cast<int>(text.size())) != 1) {
      throw std::bad_alloc();
    }
    Append(V_ASN1_UTF8STRING, value.release());
  }

  [[nodiscard]] std::string Der() const {
    const int size = i2d_ASN1_SEQUENCE_ANY(items_.get(), nullptr);
    std::string der(std::max(size, 0), '\0');
    auto* to = reinterpret_cast<uint8_t*>(der.data());
    if (size <= 0 || i2d_ASN1_SEQUENCE_ANY(items_.get(), &to) != size) throw std::bad_alloc();
    return der;
  }

  [[nodiscard]] bool is_spent() const { return taken_ == sk_ASN1_TYPE_num(items_.get()); }
  BignumPtr TakeBignum() {
    BignumPtr number(ASN1_INTEGER_to_BN(Take(V_ASN1_INTEGER), nullptr));
    return number ? std::move(number) : throw std::bad_alloc();
  }
  int TakeInteger(int least, int most) {
    int64_t value = 0;
    const bool fits = ASN1_INTEGER_get_int64(&value, Take(V_ASN1_INTEGER)) == 1;
    if (!fits || value < least || value > most) Refuse();
    return static_cast<int>(value);
  }
  std::string TakeText() {
    const ASN1_STRING* const text = Take(V_ASN1_UTF8STRING);
    const uint8_t* const start = ASN1_STRING_get0_data(text);
    return {start, start + ASN1_STRING_length(text)};
  }

  [[noreturn]] static void Refuse() { throw std::invalid_argument("it is damaged"); }

 private:
  static void FreeItems(ASN1_SEQUENCE_ANY* items) { sk_ASN1_TYPE_pop_free(items, ASN1_TYPE_free); }

  void Append(int type, ASN1_STRING* made) {
    OsslPtr<ASN1_STRING, ASN1_STRING_free> value(made);
    OsslPtr<ASN1_TYPE, ASN1_TYPE_free> item(ASN1_TYPE_new());
    if (!value || !item) throw std::bad_alloc();
    ASN1_TYPE_set(item.get(), type, value.release());
    if (sk_ASN1_TYPE_push(items_.get(), item.get()) <= 0) throw std::bad_alloc();
    std::ignore = item.release();
  }
  const ASN1_STRING* Take(int type) {
    const ASN1_TYPE* const item = sk_ASN1_TYPE_value(items_.get(), taken_++);
    if (item == nullptr || ASN1_TYPE_get(item) != type) Refuse();
    return item->value.asn1_string;
  }

  OsslPtr<ASN1_SEQUENCE_ANY, FreeItems> items_;
  int taken_ = 0;
};

}  // namespace gpussl
