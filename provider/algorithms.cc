#include "provider/algorithms.h"

#include <openssl/provider.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "batching/common/system/text.h"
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

struct Operation {
  int id;
  Adapter adapt;
  bool has_secret_keys = false;
  bool is_optional = false;  // An older OpenSSL needs none of its algorithms.
};

constexpr Operation kOperations[] = {
    {.id = OSSL_OP_KEYMGMT, .adapt = AdaptRsaKeymgmt},
    {.id = OSSL_OP_ENCODER, .adapt = AdaptRsaEncoder},
    {.id = OSSL_OP_SIGNATURE, .adapt = AdaptRsaSignature},
    {.id = OSSL_OP_ASYM_CIPHER, .adapt = AdaptRsaCipher},
    {.id = OSSL_OP_CIPHER, .adapt = AdaptCipher, .has_secret_keys = true},
    {.id = OSSL_OP_MAC, .adapt = AdaptMac, .has_secret_keys = true},
    {.id = kSecretKeyManagement,
     .adapt = AdaptSecretKeys,
     .has_secret_keys = true,
     .is_optional = true},
    {.id = OSSL_OP_KDF, .adapt = AdaptKdf, .has_secret_keys = true, .is_optional = true},
};

bool ShareAName(std::string_view some, std::string_view others) {
  bool shared = false;
  ForEachPart(some, ':', [&](std::string_view one) {
    ForEachPart(others, ':', [&](std::string_view other) {
      shared |= std::ranges::equal(one, other, {}, FoldLetter, FoldLetter);
    });
  });
  return shared;
}

// OwnProperties keeps of the default provider's properties those that describe an encoder.
std::string OwnProperties(std::string_view stock) {
  std::string own = "provider=gpussl";
  ForEachPart(stock, ',', [&](std::string_view clause) {
    if (clause.starts_with("output=") || clause.starts_with("structure="))
      own.append(",").append(clause);
  });
  return own;
}

class Catalogue {
 public:
  explicit Catalogue(const OSSL_PROVIDER* stock) {
    for (const Operation& operation : kOperations) {
      complete_ &= Add(stock, operation.id, operation.adapt) || operation.is_optional;
    }
  }

  [[nodiscard]] const OSSL_ALGORITHM* For(int operation, bool contested) const {
    return complete_ ? (contested ? contested_ : algorithms_).at(operation).data() : nullptr;
  }

 private:
  bool Add(const OSSL_PROVIDER* stock, int operation, Adapter adapt) {
    std::vector<OSSL_ALGORITHM>& ours = algorithms_[operation];
    std::vector<OSSL_ALGORITHM>& modest = contested_[operation];
    int no_cache = 0;
    const OSSL_ALGORITHM* each = OSSL_PROVIDER_query_operation(stock, operation, &no_cache);
    for (; each != nullptr && each->algorithm_names != nullptr; ++each) {
      const std::string_view names = each->algorithm_names;
      std::vector<OSSL_DISPATCH> table =
          adapt(names.substr(0, names.find(':')), each->implementation,
                OSSL_PROVIDER_get0_provider_ctx(stock));
      if (table.empty()) continue;
      const std::string properties = OwnProperties(each->property_definition);
      modest.push_back({each->algorithm_names, properties_.insert(properties).first->c_str(),
                        tables_.emplace_back(std::move(table)).data(),
                        each->algorithm_description});
      ours.emplace_back(modest.back()).property_definition =
          properties_.insert(properties + ",gpussl.offload=yes").first->c_str();
    }
    modest.push_back({});
    ours.push_back({});
    return ours.size() > 1;
  }

  std::deque<std::vector<OSSL_DISPATCH>> tables_;
  std::set<std::string> properties_;
  std::map<int, std::vector<OSSL_ALGORITHM>> algorithms_, contested_;
  bool complete_ = true;
};

}  // namespace

bool OffersOperation(int operation, Offload offload) {
  const auto* const found = std::ranges::find(kOperations, operation, &Operation::id);
  return found != std::end(kOperations) && (!found->has_secret_keys || TakesSecretKeys(offload));
}

const OSSL_ALGORITHM* AlgorithmsFor(int operation, const OSSL_PROVIDER* stock, bool contested) {
  static const Catalogue& catalogue = *new Catalogue(stock);
  return catalogue.For(operation, contested);
}

bool Contests(const OSSL_PROVIDER* other, int operation, const OSSL_ALGORITHM* ours) noexcept {
  const ErrorsHidden hidden;
  int no_cache = 0;
  const OSSL_ALGORITHM* const theirs = OSSL_PROVIDER_query_operation(other, operation, &no_cache);
  bool shared = false;
  for (const OSSL_ALGORITHM* a = theirs; a != nullptr && a->algorithm_names != nullptr; ++a) {
    for (const OSSL_ALGORITHM* b = ours; !shared && b->algorithm_names != nullptr; ++b) {
      shared = ShareAName(a->algorithm_names, b->algorithm_names);
    }
  }
  if (theirs != nullptr) OSSL_PROVIDER_unquery_operation(other, operation, theirs);
  return shared;
}

}  // namespace gpussl
