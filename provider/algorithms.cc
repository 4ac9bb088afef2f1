#include "provider/algorithms.h"

#include <openssl/provider.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "batching/common/system/text.h"
#include "provider/adapter.h"
#include "provider/bulk/operations.h"
#include "provider/bulk/secret_keys.h"
#include "provider/dispatch.h"
#include "provider/reference_decoder.h"
#include "provider/rsa/cipher.h"
#include "provider/rsa/keymgmt.h"
#include "provider/rsa/signature.h"
#include "provider/stock.h"
#include "provider/wrapped/keymgmt.h"
#include "provider/wrapped/signature.h"

namespace gpussl {
namespace {

// How an algorithm of ours stands beside the default provider's, under the usual configuration.
enum class Standing : uint8_t {
  kOffloaded,  // It is preferred, even by a program that has a query of its own.
  kOnDemand,   // It is offloaded or behind, as ecdsa_preference.h decides.
  kRoomy,      // It is offloaded, or behind if its copies of keys would fill a secure heap.
  kBehind,     // No query prefers it. OpenSSL comes to it for a key that only gpussl can use.
};

struct Offer {
  int id;
  Adapter adapt;
  Standing standing = Standing::kOffloaded;
  bool has_secret_keys = false;
  bool is_optional = false;  // An OpenSSL may have none of its algorithms.
};

constexpr Offer kOffers[] = {
    {.id = OSSL_OP_KEYMGMT, .adapt = AdaptRsaKeymgmt},
    {.id = OSSL_OP_ENCODER, .adapt = AdaptRsaEncoder},
    {.id = OSSL_OP_SIGNATURE, .adapt = AdaptRsaSignature},
    {.id = OSSL_OP_KEYMGMT,
     .adapt = AdaptWrappedKeymgmt,
     .standing = Standing::kBehind,
     .is_optional = true},
    {.id = OSSL_OP_ENCODER,
     .adapt = AdaptWrappedEncoder,
     .standing = Standing::kBehind,
     .is_optional = true},
    {.id = OSSL_OP_SIGNATURE, .adapt = AdaptNamedSignature, .is_optional = true},
    {.id = OSSL_OP_SIGNATURE,
     .adapt = AdaptLargeKeySignature,
     .standing = Standing::kRoomy,
     .is_optional = true},
    {.id = OSSL_OP_SIGNATURE,
     .adapt = AdaptCurveSignature,
     .standing = Standing::kOnDemand,
     .is_optional = true},
    {.id = OSSL_OP_SIGNATURE,
     .adapt = AdaptOtherSignature,
     .standing = Standing::kBehind,
     .is_optional = true},
    {.id = OSSL_OP_ASYM_CIPHER, .adapt = AdaptRsaCipher},
    {.id = OSSL_OP_KEM, .adapt = AdaptRsaKem},
    {.id = OSSL_OP_CIPHER, .adapt = AdaptCipher, .has_secret_keys = true},
    {.id = OSSL_OP_MAC, .adapt = AdaptMac, .has_secret_keys = true},
    {.id = kSecretKeyManagement,
     .adapt = AdaptSecretKeys,
     .has_secret_keys = true,
     .is_optional = true},
    {.id = OSSL_OP_KDF, .adapt = AdaptKdf, .has_secret_keys = true, .is_optional = true},
};

// FormOf keeps of the default provider's properties those that describe an encoder.
std::string FormOf(std::string_view stock) {
  std::string form;
  ForEachPart(stock, ',', [&](std::string_view clause) {
    if (clause.starts_with("output=") || clause.starts_with("structure=")) {
      form.append(",").append(clause);
    }
  });
  return form;
}

constexpr size_t kPlaces = 8;

constexpr size_t PlaceOf(Circumstances circumstances) {
  return (circumstances.contested ? 1 : 0) + (circumstances.prefers_ecdsa ? 2 : 0) +
         (circumstances.spares_secure_heap ? 4 : 0);
}

constexpr Circumstances CircumstancesAt(size_t place) {
  return {(place & 1) != 0, (place & 2) != 0, (place & 4) != 0};
}

std::string PropertiesOf(Standing standing, Circumstances circumstances) {
  if (standing == Standing::kBehind ||
      (standing == Standing::kOnDemand && !circumstances.prefers_ecdsa) ||
      (standing == Standing::kRoomy && circumstances.spares_secure_heap)) {
    return kBehindProperty;
  }
  return circumstances.contested ? "provider=gpussl" : "provider=gpussl,gpussl.offload=yes";
}

class Catalogue {
 public:
  // Each list ends with an empty entry.
  struct Lists {
    using List = std::vector<OSSL_ALGORITHM>;
    std::vector<List> all{kPlaces, List(1)};  // By PlaceOf.
    List offloaded{1};                        // Those that can be contested.
  };

  // The tables are the same whichever context's default provider is the first to be given.
  static const Catalogue& Get(const OSSL_PROVIDER* stock) {
    static const Catalogue& catalogue = *new Catalogue(stock);
    return catalogue;
  }

  [[nodiscard]] const Lists* For(int operation) const {
    return complete_ ? &lists_.at(operation) : nullptr;
  }

 private:
  explicit Catalogue(const OSSL_PROVIDER* stock) {
    for (const Offer& offer : kOffers) {
      complete_ &= Adapt(stock, offer) || offer.is_optional;
    }
    Add(OSSL_OP_DECODER, {"DER", ",input=pem", nullptr, "A reference to a held key, from PEM"},
        PemDecoder(), Standing::kBehind);
    for (const StockKeymgmt& kind : Stock::Get().keymgmt) {
      if (kind.names == nullptr) break;
      Add(OSSL_OP_DECODER,
          {kind.names, ",input=der,structure=PrivateKeyInfo", nullptr,
           "A key that the gpussl daemon holds"},
          DerDecoder(kind), Standing::kBehind);
      if (FirstName(kind.names) != "EC") continue;
      Add(OSSL_OP_DECODER,
          {kind.names, ",input=der,structure=type-specific", nullptr,
           "Sees keys, and decodes none"},
          Sec1Onlooker(), Standing::kBehind);
    }
  }

  bool Adapt(const OSSL_PROVIDER* stock, const Offer& offer) {
    lists_.try_emplace(offer.id);
    bool has_any = false;
    int no_cache = 0;
    const OSSL_ALGORITHM* each = OSSL_PROVIDER_query_operation(stock, offer.id, &no_cache);
    for (; each != nullptr && each->algorithm_names != nullptr; ++each) {
      std::vector<OSSL_DISPATCH> table = offer.adapt({each->algorithm_names, each->implementation},
                                                     OSSL_PROVIDER_get0_provider_ctx(stock));
      if (table.empty()) continue;
      const std::string form = FormOf(each->property_definition);
      Add(offer.id, {each->algorithm_names, form.c_str(), nullptr, each->algorithm_description},
          std::move(table), offer.standing);
      has_any = true;
    }
    return has_any;
  }

  // `algorithm` has the properties that follow the provider's own.
  void Add(int operation, OSSL_ALGORITHM algorithm, std::vector<OSSL_DISPATCH> table,
           Standing standing) {
    const std::string own = algorithm.property_definition;
    algorithm.implementation = tables_.emplace_back(std::move(table)).data();
    const auto append = [&](Lists::List& list, Circumstances circumstances) {
      algorithm.property_definition =
          properties_.insert(PropertiesOf(standing, circumstances) + own).first->c_str();
      list.insert(list.end() - 1, algorithm);
    };
    Lists& lists = lists_[operation];
    for (size_t place = 0; place < kPlaces; ++place) {
      append(lists.all[place], CircumstancesAt(place));
    }
    if (standing != Standing::kBehind) append(lists.offloaded, {});
  }

  std::deque<std::vector<OSSL_DISPATCH>> tables_;
  std::set<std::string> properties_;
  std::map<int, Lists> lists_;
  bool complete_ = true;
};

}  // namespace

bool OffersOperation(int operation, Offload offload) {
  if (operation == OSSL_OP_DECODER) return true;
  const auto* const found = std::ranges::find(kOffers, operation, &Offer::id);
  return found != std::end(kOffers) && (!found->has_secret_keys || TakesSecretKeys(offload));
}

const OSSL_ALGORITHM* AlgorithmsFor(int operation, const OSSL_PROVIDER* stock,
                                    Circumstances circumstances) {
  const Catalogue::Lists* const lists = Catalogue::Get(stock).For(operation);
  if (lists == nullptr) return nullptr;
  return lists->all.at(PlaceOf(circumstances)).data();
}

bool Contests(const OSSL_PROVIDER* other, int operation, const OSSL_PROVIDER* stock) noexcept {
  const OSSL_ALGORITHM* const ours = Catalogue::Get(stock).For(operation)->offloaded.data();
  if (ours->algorithm_names == nullptr) return false;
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
