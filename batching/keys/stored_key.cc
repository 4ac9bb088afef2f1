#include "batching/keys/stored_key.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <stdexcept>
#include <string>

#include "batching/common/system/text.h"
#include "batching/keys/key_tag.h"

namespace gpussl {
namespace {

constexpr std::string_view kHeading = "gpussl held key ";
constexpr uint32_t kVersion = 1;

[[noreturn]] void Refuse(const std::string& why) {
  ERR_clear_error();
  throw std::invalid_argument(why);
}

std::string_view TakeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return Trim(line);
}

std::vector<uid_t> ParseAllowed(std::string_view line) {
  constexpr std::string_view kWord = "allow";
  if (!line.starts_with(kWord)) Refuse("its second line does not list the allowed users");
  std::vector<uid_t> allowed;
  ForEachPart(line.substr(kWord.size()), ' ', [&](std::string_view word) {
    if (word.empty()) return;
    const std::optional<uint32_t> uid = ParseNumber(word);
    if (!uid) Refuse("its second line has something other than users' numbers");
    allowed.push_back(*uid);
  });
  return allowed;
}

// OpenSSL's general decoder would take a millisecond for each key, while callers wait for a start.
WipedBytes ParsePem(std::string_view text) {
  const OsslPtr<BIO, BIO_free> source(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  uint8_t* outer = nullptr;
  long outer_size = 0;
  if (!source || PEM_bytes_read_bio_secmem(&outer, &outer_size, nullptr, PEM_STRING_PKCS8INF,
                                           source.get(), no_passphrase, nullptr) != 1) {
    Refuse("it is damaged");
  }
  const uint8_t* at = outer;
  const OsslPtr<PKCS8_PRIV_KEY_INFO, PKCS8_PRIV_KEY_INFO_free> info(
      d2i_PKCS8_PRIV_KEY_INFO(nullptr, &at, outer_size));
  OPENSSL_secure_clear_free(outer, outer_size);
  int size = 0;
  if (!info || PKCS8_pkey_get0(nullptr, &at, &size, nullptr, info.get()) != 1) {
    Refuse("it is damaged");
  }
  WipedBytes der(size);
  std::copy_n(at, size, der.begin());
  return der;
}

}  // namespace

RsaPtr StoredKey::Open() const {
  const uint8_t* at = der.data();
  RsaPtr key(d2i_RSAPrivateKey(nullptr, &at, std::ssize(der)));
  if (!key || RSA_bits(key.get()) < kLeastHeldBits || RSA_bits(key.get()) > kMostHeldBits) {
    Refuse("it is damaged");
  }
  return key;
}

StoredKey ParseStoredKey(std::span<const uint8_t> file) {
  std::string_view text =
      WithoutByteOrderMark({reinterpret_cast<const char*>(file.data()), file.size()});
  const std::string_view heading = TakeLine(text);
  const std::optional<uint32_t> version =
      heading.starts_with(kHeading) ? ParseNumber(heading.substr(kHeading.size())) : std::nullopt;
  if (!version) Refuse("gpussl key add did not write it");
  if (*version != kVersion) {
    Refuse("its version is " + std::to_string(*version) +
           ", and this gpussl reads only 1; upgrade gpussl");
  }
  std::vector<uid_t> allowed = ParseAllowed(TakeLine(text));
  return {std::move(allowed), ParsePem(text)};
}

WipedBytes FormatStoredKey(const EVP_PKEY* key, std::span<const uid_t> allowed) {
  std::string lines = std::string(kHeading) + std::to_string(kVersion) + "\nallow";
  for (const uid_t uid : allowed) lines.append(" ").append(std::to_string(uid));
  const OsslPtr<BIO, BIO_free> memory(BIO_new(BIO_s_secmem()));
  if (!memory || BIO_puts(memory.get(), (lines + "\n").c_str()) <= 0 ||
      PEM_write_bio_PKCS8PrivateKey(memory.get(), key, nullptr, nullptr, 0, nullptr, nullptr) !=
          1) {
    throw std::runtime_error("OpenSSL cannot write this key");
  }
  WipedBytes file(BIO_ctrl_pending(memory.get()));
  BIO_read(memory.get(), file.data(), static_cast<int>(file.size()));
  return file;
}

}  // namespace gpussl
