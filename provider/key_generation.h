// Generating keys: the default provider does it, and gpussl then takes the key for its own.
#pragma once

#include <vector>

#include "provider/relay.h"

namespace gpussl {

// An Adopter returns our key data in place of the default provider's.
using Adopter = void* (*)(const StockKeymgmt& stock, Instance& instance, KeyData key);

struct Generator : InOpenSslHeap {
  static Generator& From(void* context) { return *static_cast<Generator*>(context); }

  const StockKeymgmt* stock;
  Instance* instance;
  Adopter adopt;
  void* context;  // The default provider's.
};

// NewGenerator returns null if the default provider does.
void* NewGenerator(const StockKeymgmt& stock, Adopter adopt, void* provider_context, int selection,
                   const OSSL_PARAM params[]);

// WithGeneration replaces each function of `table` that is handed a Generator, or removes it. The
// caller has already replaced gen_init, and gen_set_template if the table has one.
std::vector<OSSL_DISPATCH> WithGeneration(const std::vector<OSSL_DISPATCH>& table,
                                          const StockKeymgmt& stock);

}  // namespace gpussl
