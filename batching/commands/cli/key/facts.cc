#include "batching/commands/cli/key/facts.h"

#include <map>

#include "batching/commands/cli/key/users.h"
#include "batching/common/system/text.h"
#include "batching/keys/catalog.h"
#include "batching/schemes/private_key.h"

namespace gpussl::cli {
namespace {

KeyFacts Examine(const WipedBytes& pkcs8) {
  const std::unique_ptr<PrivateKey> key = OpenPrivateKey(pkcs8);
  const std::span<const uint8_t> info = key->PublicInfo();
  KeyFacts facts = {
      &key->scheme(), key->scheme().bits, {info.begin(), info.end()}, FingerprintOf(info)};
  if (facts.scheme->input == InputKind::kBlock) {
    const uint8_t* at = info.data();
    const PkeyPtr half(d2i_PUBKEY(nullptr, &at, std::ssize(info)));
    facts.bits =
        half ? EVP_PKEY_get_bits(half.get()) : throw std::invalid_argument("it is damaged");
  }
  return facts;
}

}  // namespace

std::string KeyFacts::Size() const {
  return scheme->input == InputKind::kBlock ? std::to_string(bits) : std::string(scheme->name);
}

KeyFacts FactsOf(const StoredKey::Version& key, const std::string& in_words) try {
  // Opening a key takes up to milliseconds, and a command asks about each several times.
  static std::map<std::weak_ptr<const WipedBytes>, KeyFacts, std::owner_less<>> known;
  const auto found = known.find(key.pkcs8);
  return found != known.end() ? found->second : known[key.pkcs8] = Examine(*key.pkcs8);
} catch (const std::invalid_argument& error) {
  throw std::runtime_error("cannot use " + in_words + ": " + error.what());
}

std::string TruePublicInfoOf(const StoredKey::Version& key, const std::string& in_words) try {
  KeyFacts facts = FactsOf(key, in_words);
  return RestrictedPublicInfo(*key.pkcs8, *facts.scheme).value_or(std::move(facts.public_info));
} catch (const std::invalid_argument& error) {
  throw std::runtime_error("cannot use " + in_words + ": " + error.what());
}

std::optional<KeyFacts> FactsIfKnown(const StoredKey::Version& key) try {
  return FactsOf(key, "a key");
} catch (const std::runtime_error&) {
  return std::nullopt;
}

void DescribeVersion(const StoredKey::Version& key, JsonWriter& json) {
  if (const std::optional<KeyFacts> facts = FactsIfKnown(key)) {
    const bool has_any_size = facts->scheme->input == InputKind::kBlock;
    json.Add("type", (has_any_size ? Fold(facts->scheme->type) : "") + facts->Size());
    json.Add("fingerprint", InHex(facts->fingerprint));
  }
  json.Add("certificates", key.chain.size());
}

void DescribeKey(const StoredKey& key, JsonWriter& json) {
  DescribeVersion(key.current, json);
  json.Strings("allow", UsersOf(key.terms));
  json.AddBool("sign_only", key.terms.sign_only);
  json.Objects("replaced", key.replaced, [&](const StoredKey::Version& version) {
    DescribeVersion(version, json);
    json.AddBool("works", version.IsInGrace());
    if (version.IsInGrace()) json.Add("until", InUtc(version.works_until));
  });
}

std::string InUtc(int64_t seconds) {
  const time_t time = seconds;
  tm parts = {};
  gmtime_r(&time, &parts);
  char text[32] = {};
  return {text, strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%SZ", &parts)};
}

}  // namespace gpussl::cli
