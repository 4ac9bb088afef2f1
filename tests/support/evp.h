// EVP calls, with everything that an application could observe of them.
#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/context.h"
#include "tests/support/keys.h"

namespace gpussl::test {

struct Observed {
  int status = 0;
  Bytes output;
  std::vector<std::string> errors;  // The library and reason of each.

  bool operator==(const Observed&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Observed& observed);
};

// Observe gives `call` room for the key's longest output, and its length.
Observed Observe(EVP_PKEY* key, const std::function<int(uint8_t*, size_t*)>& call);

// Each is a parameter's name and its value, as text.
using Parameters = std::vector<std::pair<std::string, std::string>>;

// A key in a context. `query` goes with each operation.
struct Party {
  Party(const Context& where, PkeyPtr its_key) : context(where.get()), key(std::move(its_key)) {}
  Party(const Context& where, const RawKey& raw) : Party(where, raw.Import(where.get())) {}
  Party(OSSL_LIB_CTX* where, PkeyPtr its_key) : context(where), key(std::move(its_key)) {}
  Party(OSSL_LIB_CTX* where, const RawKey& raw) : Party(where, raw.Import(where)) {}

  [[nodiscard]] Observed Sign(const Bytes& input, const Parameters& parameters = {}) const;
  [[nodiscard]] Observed Decrypt(const Bytes& input, const Parameters& parameters = {}) const;
  [[nodiscard]] Observed Encrypt(const Bytes& input, const Parameters& parameters = {}) const;
  [[nodiscard]] Observed Recover(const Bytes& input, const Parameters& parameters = {}) const;
  [[nodiscard]] bool Verifies(const Bytes& input, const Bytes& signature,
                              const Parameters& parameters = {}) const;
  // DigestSign feeds the message in two pieces, with a copy of the context in between.
  [[nodiscard]] Observed DigestSign(const Bytes& message, const char* digest,
                                    const Parameters& parameters = {}) const;

  OSSL_LIB_CTX* context;
  PkeyPtr key;
  const char* query = nullptr;
};

// SignsCorrectly signs a random message, and verifies it by plain arithmetic.
bool SignsCorrectly(const Party& party, const RawKey& raw);

}  // namespace gpussl::test
