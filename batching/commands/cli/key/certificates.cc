#include "batching/commands/cli/key/certificates.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/pkcs12.h>

#include "batching/common/system/files.h"
#include "batching/common/system/say.h"
#include "batching/common/system/text.h"
#include "batching/keys/key_file.h"
#include "batching/keys/key_tag.h"

namespace gpussl::cli {
namespace {

using X509Ptr = OsslPtr<X509, X509_free>;
using BioPtr = OsslPtr<BIO, BIO_free>;

// A chain is a part of its key's file, and of the reference, which have limits of their own.
constexpr size_t kLargestChain = 256 << 10;
constexpr std::string_view kDhBoundary = "DH PARAMETERS-----";

bool IsPublicBoundary(std::string_view line) {
  return line.ends_with("CERTIFICATE-----") || line.ends_with(kDhBoundary);
}

template <typename T>
T* Decode(T* (*decode)(T**, const uint8_t**, long), std::string_view der) {
  const auto* at = reinterpret_cast<const uint8_t*>(der.data());
  return decode(nullptr, &at, std::ssize(der));
}

template <typename T>
std::string Encode(int (*encode)(const T*, uint8_t**), const T* object) {
  std::string der(std::max(encode(object, nullptr), 0), '\0');
  auto* to = reinterpret_cast<uint8_t*>(der.data());
  if (der.empty() || encode(object, &to) <= 0) throw std::bad_alloc();
  return der;
}

// It returns nothing if the block is damaged.
std::optional<std::string> CertificateIn(const std::string& block) {
  const BioPtr text(BIO_new_mem_buf(block.data(), static_cast<int>(block.size())));
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  const X509Ptr certificate(PEM_read_bio_X509_AUX(text.get(), nullptr, no_passphrase, nullptr));
  return certificate ? std::optional(Encode(i2d_X509, certificate.get())) : std::nullopt;
}

void FreeCertificates(STACK_OF(X509) * certificates) { sk_X509_pop_free(certificates, X509_free); }

Chain CertificatesOf(PKCS12* bundle, const std::string* passphrase, const std::string& path) {
  EVP_PKEY* key = nullptr;
  X509* own = nullptr;
  STACK_OF(X509)* others = nullptr;
  const auto opens = [&](const SecretText& spelling) {
    return PKCS12_parse(bundle, spelling.c_str(), &key, &own, &others) == 1;
  };
  if (std::ranges::none_of(SpellingsOf(passphrase != nullptr ? *passphrase : std::string_view()),
                           opens)) {
    Say("the certificates in " + path +
        " cannot be read, as when their cipher is retired; the reference has them only with "
        "--cert");
    return {};
  }
  const PkeyPtr key_owner(key);
  const X509Ptr own_owner(own);
  const OsslPtr<STACK_OF(X509), FreeCertificates> others_owner(others);
  Chain chain;
  if (own != nullptr) chain.push_back(Encode(i2d_X509, own));
  for (int i = 0; i < sk_X509_num(others); ++i) {
    chain.push_back(Encode(i2d_X509, sk_X509_value(others, i)));
  }
  return chain;
}

bool IsCertificateOf(std::string_view public_info, const std::string& der) {
  const X509Ptr certificate(Decode(d2i_X509, der));
  if (!certificate) return false;
  const std::string its_info = Encode(i2d_X509_PUBKEY, X509_get_X509_PUBKEY(certificate.get()));
  if (FingerprintOf(its_info) == FingerprintOf(public_info)) return true;
  // A point has several spellings.
  const PkeyPtr key(Decode(d2i_PUBKEY, public_info));
  const EVP_PKEY* const its_key = X509_get0_pubkey(certificate.get());
  return key && its_key != nullptr && EVP_PKEY_eq(key.get(), its_key) == 1;
}

}  // namespace

PublicBlocks PublicBlocksIn(std::string_view file, const std::string& path) {
  PublicBlocks found;
  std::string block;  // It never gets a line of a key.
  int number = 0, began = 0;
  const auto damaged = [&] {
    return std::runtime_error(path + " is damaged in the block that begins on line " +
                              std::to_string(began));
  };
  ForEachPart(SecretText(AsAscii(file)), '\n', [&](std::string_view line) {
    ++number;
    line = Trim(line);
    if (line.starts_with("-----BEGIN ")) {
      if (began != 0) throw damaged();
      began = IsPublicBoundary(line) ? number : 0;
    }
    if (began == 0 || line.empty()) return;
    block.append(line).append("\n");
    if (!line.starts_with("-----END ")) return;
    if (line.ends_with(kDhBoundary)) {
      found.dh_parameters += block;
    } else if (const std::optional<std::string> der = CertificateIn(block)) {
      found.certificates.push_back(*der);
    } else {
      throw damaged();
    }
    block.clear();
    began = 0;
  });
  if (began != 0) throw damaged();
  return found;
}

int KeyBlocksIn(std::string_view file) {
  int count = 0;
  ForEachPart(SecretText(AsAscii(file)), '\n', [&](std::string_view line) {
    if (line.find("-----BEGIN ") != std::string_view::npos && !IsPublicBoundary(Trim(line)))
      ++count;
  });
  return count;
}

PublicBlocks PublicBlocksBesideKey(std::string_view file, const std::string* passphrase,
                                   const std::string& path, bool with_certificates) {
  if (const OsslPtr<PKCS12, PKCS12_free> bundle{Decode(d2i_PKCS12, file)}) {
    return {with_certificates ? CertificatesOf(bundle.get(), passphrase, path) : Chain()};
  }
  // AsAscii would branch on the bytes of a key in DER, which starts with a SEQUENCE.
  const bool is_der =
      file.starts_with('\x30') && file.find("-----BEGIN ") == std::string_view::npos;
  return is_der ? PublicBlocks() : PublicBlocksIn(file, path);
}

Chain ReadCertificates(const std::string& path) {
  const SecretText file(ReadFile(path, kLargestKeyFile, Writer::kAwaited));
  if (const X509Ptr one{Decode(d2i_X509, file)}) return {Encode(i2d_X509, one.get())};
  Chain chain = PublicBlocksIn(file, path).certificates;
  if (chain.empty()) throw std::runtime_error(path + " holds no certificate in PEM or DER");
  return chain;
}

Chain ChainOf(std::string_view public_info, Chain certificates, const std::string& path) {
  if (certificates.empty()) return certificates;
  size_t bytes = 0;
  for (const std::string& der : certificates) bytes += der.size();
  if (bytes > kLargestChain) throw std::runtime_error(path + " has over 256 KiB of certificates");
  const auto own = std::ranges::find_if(
      certificates, [&](const std::string& der) { return IsCertificateOf(public_info, der); });
  if (own == certificates.end()) {
    throw std::runtime_error("no certificate in " + path +
                             " is this key's; give the right ones with --cert");
  }
  std::rotate(certificates.begin(), own, own + 1);
  return certificates;
}

std::string InPem(const Chain& chain) {
  const BioPtr memory(BIO_new(BIO_s_mem()));
  if (!memory) throw std::bad_alloc();
  for (const std::string& der : chain) {
    if (PEM_write_bio(memory.get(), PEM_STRING_X509, "",
                      reinterpret_cast<const uint8_t*>(der.data()), std::ssize(der)) <= 0) {
      throw std::bad_alloc();
    }
  }
  char* text = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(memory.get(), &text));
  return {text, text + size};
}

}  // namespace gpussl::cli
