// gpussl's key data for every scheme but RSA.
//
// OpenSSL has no hook inside these keys, so ours is a wrapper around the default provider's. A
// reference loads as one. An ordinary key stays the default provider's, and OpenSSL keeps a copy of
// it in one of these once it has come to gpussl's signature.
#pragma once

#include <atomic>
#include <memory>

#include "batching/common/system/ossl_ptr.h"
#include "provider/held_call.h"
#include "provider/instance.h"
#include "provider/stock_keymgmt.h"
#include "provider/wrapped/own_key.h"

namespace gpussl {

struct WrappedKey : InOpenSslHeap {
  static WrappedKey& From(const void* key) {
    return *static_cast<WrappedKey*>(const_cast<void*>(key));
  }
  // StockKeyOf takes null too.
  static void* StockKeyOf(const void* key) {
    return key != nullptr ? From(key).stock_key.get() : nullptr;
  }

  // HeldPart returns null unless `selection` includes what only the daemon has.
  [[nodiscard]] HeldHandle* HeldPart(int selection) const {
    return HasPrivate(selection) ? held.get() : nullptr;
  }
  // StockPart returns what stands for `selection` in `stock_key`.
  [[nodiscard]] int StockPart(int selection) const {
    return HeldPart(selection) != nullptr ? WithPublicForPrivate(selection) : selection;
  }

  // Forget comes before each change of `stock_key`.
  void Forget() {
    own.Forget();
    room = 0;
  }

  const StockKeymgmt* stock;
  Instance* instance;
  KeyData stock_key;  // Of a held key, this is the public half.

  // These two are null unless the daemon holds the key.
  std::unique_ptr<HeldHandle> held;
  PkeyPtr public_key;

  OwnKey own{*instance->routing, *stock, stock_key.get()};
  // The longest signature, or 0 until a signer has asked OpenSSL, which takes a microsecond.
  mutable std::atomic<size_t> room = 0;
  // OpenSSL drops its copy of a key that changes, even while an operation still uses that.
  mutable std::atomic<int> owners = 1;
};

struct DropOwner {
  void operator()(const WrappedKey* key) const {
    if (--key->owners == 0) delete key;
  }
};
using SharedKey = std::unique_ptr<const WrappedKey, DropOwner>;

inline SharedKey Share(const WrappedKey* key) {
  if (key != nullptr) ++key->owners;
  return SharedKey(key);
}

}  // namespace gpussl
