// gpussl key export: a key's way out of the folder, for a backup or another host.
#include <openssl/pem.h>
#include <openssl/pkcs12.h>

#include <filesystem>

#include "batching/commands/cli/key/actions.h"
#include "batching/commands/cli/key/certificates.h"
#include "batching/commands/cli/key/change_log.h"
#include "batching/commands/cli/key/facts.h"
#include "batching/commands/cli/key/place.h"
#include "batching/common/system/files.h"
#include "batching/common/system/say.h"
#include "batching/common/system/text.h"
#include "batching/keys/key_file.h"

namespace gpussl::cli {
namespace {

// OpenSSL's default of 2,048 rounds of PBKDF2 would make a passphrase cheap to guess.
constexpr int kRounds = 600'000;
constexpr int kSaltBytes = 16;

const StoredKey::Version& VersionOf(const StoredKey& key, const std::string& start) {
  std::vector<const StoredKey::Version*> found;
  const auto consider = [&](const StoredKey::Version& version) {
    const std::optional<KeyFacts> facts = FactsIfKnown(version);
    if (facts && InHex(facts->fingerprint).starts_with(start)) found.push_back(&version);
  };
  consider(key.current);
  std::ranges::for_each(key.replaced, consider);
  if (found.size() == 1) return *found[0];
  throw std::runtime_error(
      std::to_string(found.size()) +
      " keys of that name have a fingerprint that begins so; see gpussl key list");
}

// This works on the bytes, and so also for a kind of key that this OpenSSL does not know.
std::string Encrypted(const WipedBytes& pkcs8, std::string_view passphrase,
                      const std::string& name) {
  const uint8_t* at = pkcs8.data();
  const OsslPtr<PKCS8_PRIV_KEY_INFO, PKCS8_PRIV_KEY_INFO_free> info(
      d2i_PKCS8_PRIV_KEY_INFO(nullptr, &at, std::ssize(pkcs8)));
  if (!info) throw std::runtime_error("the key " + name + " is damaged");
  const OsslPtr<X509_SIG, X509_SIG_free> sealed(
      PKCS8_encrypt(-1, EVP_aes_256_cbc(), passphrase.data(), static_cast<int>(passphrase.size()),
                    nullptr, kSaltBytes, kRounds, info.get()));
  const OsslPtr<BIO, BIO_free> memory(BIO_new(BIO_s_mem()));
  if (!sealed || !memory || PEM_write_bio_PKCS8(memory.get(), sealed.get()) != 1) {
    throw std::runtime_error("OpenSSL cannot encrypt the key " + name);
  }
  char* text = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(memory.get(), &text));
  return {text, size};
}

}  // namespace

int ExportKey(Arguments arguments) {
  Place place;
  std::optional<std::string> out, pass, fingerprint;
  const std::vector<std::string> names = place.Parse(
      arguments, {{"out", Into(out)}, {"pass", Into(pass)}, {"fingerprint", Into(fingerprint)}});
  RequireNames(names);
  if (names.size() != 1) throw UsageError("give one name");
  if (!out || !pass) throw UsageError("give both --out and --pass");
  const std::string& name = names[0];
  const SecretText secret(PassphraseFrom(*pass));
  const std::string_view passphrase = WithoutByteOrderMark(secret);
  if (passphrase.empty()) throw std::runtime_error("the passphrase is empty");
  if (!NamesDescriptor(*out) && std::filesystem::exists(*out) && !std::filesystem::is_empty(*out)) {
    throw std::runtime_error(*out + " exists; move it or choose another --out");
  }

  const KeyFolder folder = place.Open(names);
  const StoredKey key = folder.Read(name);
  const StoredKey::Version& version =
      fingerprint ? VersionOf(key, Fold(*fingerprint)) : key.current;
  Replacement file(*out, 0600, {.nameless = true, .keeps_access = false});
  file.Write(Encrypted(*version.pkcs8, passphrase, name) + InPem(version.chain));
  ChangeLog log(folder, "export");
  log.Add(name, [&](JsonWriter& json) {
    DescribeVersion(version, json);
    json.Add("out", *out);
  });
  try {
    log.Write();
  } catch (const std::runtime_error& error) {
    // Whoever may read the folder has the key anyway.
    Say(std::string("the export is not logged: ") + error.what());
  }
  file.Commit();
  log.Keep();
  return 0;
}

}  // namespace gpussl::cli
