#include "provider/algorithms.h"

#include <openssl/provider.h>

#include <deque>
#include <map>
#include <string_view>

#include "provider/bulk_operations.h"
#include "provider/dispatch.h"
#include "provider/rsa_cipher.h"
#include "provider/rsa_keymgmt.h"
#include "provider/rsa_signature.h"
#include "provider/secret_keys.h"

namespace gpussl {
namespace {

// An adapter returns our version of an algorithm's table, or an empty one to leave it out.
using Adapter = std::vector<OSSL_DISPATCH> (*)(std::string_view name, const OSSL_DISPATCH* stock,
                                               void* stock_context);

constexpr std::pair<int, Adapter> kAdapters[] = {
    {OSSL_OP_KEYMGMT, AdaptRsaKeymgmt},
    {OSSL_OP_SIGNATURE, AdaptRsaSignature},
    {OSSL_OP_ASYM_CIPHER, AdaptRsaCipher},
    {OSSL_OP_CIPHER, AdaptCipher},
    {OSSL_OP_MAC, AdaptMac},
    {kSecretKeyManagement, AdaptSecretKeys},
};

class Catalogue {
 public:
  explicit Catalogue(const OSSL_PROVIDER* stock) {
    for (const auto& [operation, adapt] : kAdapters) {
      complete_ &= Add(stock, operation, adapt) || operation == kSecretKeyManagement;
    }
  }

  [[nodiscard]] const OSSL_ALGORITHM* For(int operation) const {
    return complete_ ? algorithms_.at(operation).data() : nullptr;
  }

 private:
  bool Add(const OSSL_PROVIDER* stock, int operation, Adapter adapt) {
    std::vector<OSSL_ALGORITHM>& ours = algorithms_[operation];
    int no_cache = 0;
    const OSSL_ALGORITHM* each = OSSL_PROVIDER_query_operation(stock, operation, &no_cache);
    for (; each != nullptr && each->algorithm_names != nullptr; ++each) {
      const std::string_view names = each->algorithm_names;
      std::vector<OSSL_DISPATCH> table =
          adapt(names.substr(0, names.find(':')), each->implementation,
                OSSL_PROVIDER_get0_provider_ctx(stock));
      if (table.empty()) continue;
      ours.push_back({each->algorithm_names, "provider=gpussl,gpussl.offload=yes",
                      tables_.emplace_back(std::move(table)).data(), each->algorithm_description});
    }
    ours.push_back({});
    return ours.size() > 1;
  }

  std::deque<std::vector<OSSL_DISPATCH>> tables_;
  std::map<int, std::vector<OSSL_ALGORITHM>> algorithms_;
  bool complete_ = true;
};

}  // namespace

bool OffersOperation(int operation) {
  for (const auto& [offered, adapt] : kAdapters) {
    if (offered == operation) return true;
  }
  return false;
}

const OSSL_ALGORITHM* AlgorithmsFor(int operation, const OSSL_PROVIDER* stock) {
  static const Catalogue& catalogue = *new Catalogue(stock);
  return catalogue.For(operation);
}

}  // namespace gpussl
