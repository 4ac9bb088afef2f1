#include "batching/commands/mpi/key_file.h"

#include <openssl/decoder.h>
#include <openssl/pem.h>
#include <openssl/pkcs12.h>

#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "batching/common/system/files.h"
#include "batching/common/system/text.h"
#include "cuda/base/wiped.h"

namespace gpussl::mpi {
namespace {

constexpr size_t kLargestFile = 1 << 20;

struct SecretText : std::string {
  explicit SecretText(std::string text) : std::string(std::move(text)) {}
  SecretText(const SecretText&) = delete;
  SecretText& operator=(const SecretText&) = delete;
  ~SecretText() { Wipe(data(), capacity()); }
};

struct Passphrase {
  const std::string& text;
  bool was_needed = false;

  static int Give(char* buffer, int size, int /*for_writing*/, void* self) {
    Passphrase& passphrase = *static_cast<Passphrase*>(self);
    passphrase.was_needed = true;
    return static_cast<int>(passphrase.text.copy(buffer, size));
  }
};

std::string PassphraseFrom(const std::string& source) {
  if (source.starts_with("file:")) {
    const SecretText text(ReadFile(source.substr(5), kLargestFile));
    const std::string_view line = WithoutByteOrderMark(text);
    return std::string(line.substr(0, line.find_first_of("\r\n")));
  }
  if (!source.starts_with("env:")) throw std::runtime_error("--pass takes file:PATH or env:NAME");
  const char* const value = std::getenv(source.c_str() + 4);
  if (value == nullptr) {
    throw std::runtime_error("the variable " + source.substr(4) + " is not set");
  }
  return value;
}

// TidyPem undoes what editors and configuration files do to text: UTF-16, indentation, blank lines
// and other line ends.
std::string TidyPem(std::string_view file) {
  SecretText ascii((std::string(file)));
  std::erase_if(ascii, [](char c) { return c == 0 || (c & 0x80) != 0; });
  std::ranges::replace(ascii, '\r', '\n');
  std::string tidy;
  tidy.reserve(2 * ascii.size() + 2);
  ForEachPart(ascii, '\n', [&](std::string_view line) {
    if (line = Trim(line); line.empty()) return;
    tidy.append(line).append(line.starts_with("DEK-Info") ? "\n\n" : "\n");
  });
  return tidy;
}

PkeyPtr FromPem(const std::string& path, const std::string& text, Passphrase& passphrase) {
  constexpr std::string_view kEnd = "PRIVATE KEY-----";
  int marks = 0;
  for (size_t at = text.find(kEnd); at != std::string::npos; at = text.find(kEnd, at + 1)) ++marks;
  if (marks == 0) throw std::runtime_error(path + " holds no private key, only public parts");
  if (marks > 2) throw std::runtime_error(path + " holds several private keys; keep one");
  const OsslPtr<BIO, BIO_free> bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
  return PkeyPtr(PEM_read_bio_PrivateKey(bio.get(), nullptr, Passphrase::Give, &passphrase));
}

PkeyPtr FromDer(std::string_view file, Passphrase& passphrase) {
  const auto* const start = reinterpret_cast<const uint8_t*>(file.data());
  EVP_PKEY* key = nullptr;
  const uint8_t* at = start;
  if (const OsslPtr<PKCS12, PKCS12_free> bundle{d2i_PKCS12(nullptr, &at, std::ssize(file))}) {
    passphrase.was_needed = true;
    PKCS12_parse(bundle.get(), passphrase.text.c_str(), &key, nullptr, nullptr);
    return PkeyPtr(key);
  }
  const OsslPtr<OSSL_DECODER_CTX, OSSL_DECODER_CTX_free> decoder(OSSL_DECODER_CTX_new_for_pkey(
      &key, "DER", nullptr, nullptr, EVP_PKEY_KEYPAIR, nullptr, nullptr));
  OSSL_DECODER_CTX_set_pem_password_cb(decoder.get(), Passphrase::Give, &passphrase);
  size_t left = file.size();
  OSSL_DECODER_from_data(decoder.get(), &(at = start), &left);
  return PkeyPtr(key);
}

}  // namespace

PkeyPtr ReadKey(const std::string& path, const std::optional<std::string>& pass) {
  const SecretText file(ReadFile(path, kLargestFile));
  const SecretText secret(pass ? PassphraseFrom(*pass) : "");
  const SecretText text(TidyPem(file));
  Passphrase passphrase = {secret};
  const bool is_pem = text.find("-----BEGIN ") != std::string::npos;
  PkeyPtr key = is_pem ? FromPem(path, text, passphrase) : FromDer(file, passphrase);
  if (key) return key;
  if (!passphrase.was_needed) {
    throw std::runtime_error(path + (is_pem ? " is damaged, or is not in one of OpenSSL's formats"
                                            : " is not a private key in PEM, DER or PKCS#12"));
  }
  throw std::runtime_error(pass ? "the passphrase does not open " + path
                                : path + " needs a passphrase; give --pass file:PATH");
}

}  // namespace gpussl::mpi
