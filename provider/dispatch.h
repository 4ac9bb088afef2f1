// Dispatch tables: the default provider's, with a few entries replaced.
#pragma once

#include <cxxabi.h>
#include <openssl/core.h>
#include <openssl/core_dispatch.h>
#include <openssl/err.h>

#include <algorithm>
#include <new>
#include <vector>

#include "batching/common/system/errors_hidden.h"

namespace gpussl {

// Guard calls `Fn`, turning any exception into an OpenSSL error and 0 or null. A thread that is
// cancelled in the program's own callback unwinds through it, as through the default provider.
template <auto Fn, typename R, typename... Args>
R Guard(Args... args) try {
  return Fn(args...);
} catch (const abi::__forced_unwind&) {
  throw;
} catch (...) {
  ERR_raise(ERR_LIB_PROV, ERR_R_INTERNAL_ERROR);
  return R();
}

// Entry guards `Fn`. It compiles only if `Fn` has exactly OpenSSL's signature.
template <typename Signature, Signature* Fn>
OSSL_DISPATCH Entry(int id) noexcept {
  Signature* const guarded = Guard<Fn>;
  return {id, reinterpret_cast<void (*)()>(guarded)};
}

// QuickEntry is for a function that calls only C and noexcept functions. With no guard it can jump
// to the default provider's, which is a tenth of the time of a short update.
template <typename Signature>
OSSL_DISPATCH QuickEntry(int id, Signature* function) noexcept {
  return {id, reinterpret_cast<void (*)()>(function)};
}

// NotNull takes a context that the default provider has just made.
inline void* NotNull(void* context) {
  return context != nullptr ? context : throw std::bad_alloc();
}

// ReadQuietly reads a parameter whose errors are the default provider's to raise.
template <typename T>
void ReadQuietly(int (*read)(const OSSL_PARAM*, T*), const OSSL_PARAM* param, T& value) {
  const ErrorsHidden hidden;
  read(param, &value);
}

// Find returns a table's function, or null.
template <typename Signature>
Signature* Find(const OSSL_DISPATCH* table, int id) {
  for (; table->function_id != 0; ++table) {
    if (table->function_id == id) return reinterpret_cast<Signature*>(table->function);
  }
  return nullptr;
}

// Fill returns false if the table lacks the function.
template <typename Signature>
bool Fill(Signature*& function, const OSSL_DISPATCH* table, int id) {
  return (function = Find<Signature>(table, id)) != nullptr;
}

// Override copies `table`, so that functions newer than our headers pass through. Each of `changes`
// replaces the entry with its id, or removes it if it has no function.
inline std::vector<OSSL_DISPATCH> Override(const OSSL_DISPATCH* table,
                                           std::initializer_list<OSSL_DISPATCH> changes) {
  std::vector<OSSL_DISPATCH> result;
  for (; table->function_id != 0; ++table) {
    OSSL_DISPATCH entry = *table;
    for (const OSSL_DISPATCH& change : changes) {
      if (change.function_id == entry.function_id) entry = change;
    }
    if (entry.function != nullptr) result.push_back(entry);
  }
  result.push_back({0, nullptr});
  return result;
}

// Wrap keeps of `stock` only functions that use no context. Any other, even one newer than our
// headers, would be given our context in place of its own.
inline std::vector<OSSL_DISPATCH> Wrap(const OSSL_DISPATCH* stock, std::initializer_list<int> kept,
                                       std::initializer_list<OSSL_DISPATCH> ours) {
  std::vector<OSSL_DISPATCH> table;
  for (; stock->function_id != 0; ++stock) {
    const auto* const own =
        std::ranges::find(ours, stock->function_id, &OSSL_DISPATCH::function_id);
    if (own != ours.end()) table.push_back(*own);
    if (std::ranges::count(kept, stock->function_id) != 0) table.push_back(*stock);
  }
  table.push_back({0, nullptr});
  return table;
}

}  // namespace gpussl
