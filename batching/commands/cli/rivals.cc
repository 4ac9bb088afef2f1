#include "batching/commands/cli/rivals.h"

#include <openssl/core_dispatch.h>

#include <set>

namespace gpussl::cli {
namespace {

std::set<std::string> AlgorithmNames(const OSSL_PROVIDER* provider, int operation) {
  std::set<std::string> names;
  int no_cache = 0;
  const OSSL_ALGORITHM* const all = OSSL_PROVIDER_query_operation(provider, operation, &no_cache);
  for (const OSSL_ALGORITHM* each = all; each != nullptr && each->algorithm_names != nullptr;
       ++each) {
    ForEachPart(each->algorithm_names, ':',
                [&](std::string_view name) { names.insert(Fold(name)); });
  }
  OSSL_PROVIDER_unquery_operation(provider, operation, all);
  return names;
}

std::optional<std::string> SharedWork(const OSSL_PROVIDER* one, const OSSL_PROVIDER* other) {
  constexpr std::pair<int, const char*> kWork[] = {{OSSL_OP_KEYMGMT, "RSA keys"},
                                                   {OSSL_OP_SIGNATURE, "RSA signatures"},
                                                   {OSSL_OP_ASYM_CIPHER, "RSA decryption"},
                                                   {OSSL_OP_CIPHER, "AES-CBC"},
                                                   {OSSL_OP_MAC, "HMAC"}};
  for (const auto& [operation, work] : kWork) {
    const std::set<std::string> names = AlgorithmNames(one, operation);
    for (const std::string& name : AlgorithmNames(other, operation)) {
      if (names.contains(name)) return work;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> DescribeRival(const Configuration& file, const char* root,
                                         const Loaded& loaded) {
  for (const auto& [key, section] : file.EntriesOf(file.Follow({root, "providers"}).value_or(""))) {
    // OpenSSL drops what comes before a dot.
    const std::string name =
        file.Value(section, "identity").value_or(key.substr(key.find('.') + 1));
    const OSSL_PROVIDER* const provider = loaded.Active(name);
    if (name == "default" || provider == loaded.provider()) continue;
    if (provider == nullptr) {
      if (!IsOn(file.Value(section, "activate"))) continue;
      return "the provider " + name + ", which does not load now and may provide RSA keys";
    }
    if (const std::optional<std::string> work = SharedWork(loaded.provider(), provider)) {
      return "the provider " + name + ", which also provides " + *work;
    }
  }
  return std::nullopt;
}

}  // namespace gpussl::cli
