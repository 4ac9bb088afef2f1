// RSA keys that the daemon holds. Each is a hooked key with only its public half.
#pragma once

#include "provider/reference_decoder.h"
#include "provider/stock_keymgmt.h"

namespace gpussl {

// Each takes the default provider's key data.
[[nodiscard]] bool IsHeldRsa(const void* key);
// HoldRsa takes a new, hooked key. It returns false with an error raised.
[[nodiscard]] bool HoldRsa(const StockKeymgmt& stock, void* key, const KeyToLoad& loaded);
// HoldRsaLike takes a new copy of `original`'s public half.
void HoldRsaLike(void* copy, const void* original);
// RsaToEncode is what encoders.h needs.
[[nodiscard]] const void* RsaToEncode(const void* key, int selection);

// These are the key management's functions, for any key.
int RsaHas(const StockKeymgmt& stock, const void* key, int selection);
int ValidateRsa(const StockKeymgmt& stock, const void* key, int selection, int depth);
int ExportRsa(const StockKeymgmt& stock, void* key, int selection, OSSL_CALLBACK* give,
              void* receiver);

}  // namespace gpussl
