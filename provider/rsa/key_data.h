// The default provider's RSA key data is an `RSA*`. That is undocumented, so KeyDataIsRsa tests it
// before any algorithm is offered.
#pragma once

#include <openssl/types.h>

#include "provider/stock_keymgmt.h"

namespace gpussl {

// KeyDataIsRsa throws std::bad_alloc: a shortage of memory must not pass for a failed test.
[[nodiscard]] bool KeyDataIsRsa(const StockKeymgmt& stock, void* stock_context);

// RsaOf takes the key data that an operation is given. It adds no reference.
[[nodiscard]] inline RSA* RsaOf(void* key_data) { return static_cast<RSA*>(key_data); }
[[nodiscard]] inline const RSA* RsaOf(const void* key_data) {
  return static_cast<const RSA*>(key_data);
}

}  // namespace gpussl
