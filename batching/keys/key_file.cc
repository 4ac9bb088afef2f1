#include "batching/keys/key_file.h"

#include <openssl/decoder.h>
#include <openssl/pem.h>
#include <openssl/pkcs12.h>

#include <cstdlib>
#include <span>
#include <vector>

#include "batching/common/system/errors_hidden.h"
#include "batching/common/system/files.h"
#include "batching/common/system/text.h"
#include "batching/schemes/scheme.h"

namespace gpussl {
namespace {

class PassphraseError : public KeyError {
 public:
  using KeyError::KeyError;
};

using InfoPtr = OsslPtr<PKCS8_PRIV_KEY_INFO, PKCS8_PRIV_KEY_INFO_free>;

// One try at a file.
struct Attempt {
  [[nodiscard]] const char* text() const {
    return passphrase != nullptr ? passphrase->c_str() : "";
  }
  [[nodiscard]] int size() const {
    return passphrase != nullptr ? static_cast<int>(passphrase->size()) : 0;
  }
  [[noreturn]] void BlamePassphrase() const {
    throw PassphraseError(passphrase != nullptr ? "the passphrase does not open " + name
                                                : name + " needs a passphrase");
  }

  const std::string* passphrase;
  const std::string& name;
};

[[noreturn]] void RefuseReference(const std::string& name) {
  throw KeyError(name +
                 " is a reference to a key that only the daemon holds; give the key's own file");
}

// TidyPem drops the indentation and blank lines that editors and configuration files add. It throws
// unless there is one whole private key.
std::string TidyPem(std::string_view ascii, const std::string& name) {
  int number = 0, keys = 0, began = 0;
  ForEachPart(ascii, '\n', [&](std::string_view line) {
    ++number;
    line = Trim(line);
    if (line.starts_with("-----") && line.ends_with("PRIVATE KEY-----")) {
      began = line.starts_with("-----BEGIN ") ? number : 0;
      if (began != 0 && line.find("OPENSSH") != std::string_view::npos) {
        throw KeyError(name + " is in OpenSSH's format; convert a copy with ssh-keygen -p -m pem");
      }
      if (began != 0 && ++keys > 1) {
        throw KeyError(name + " holds several private keys, the second on line " +
                       std::to_string(number) + "; keep one");
      }
    }
  });
  if (began != 0) {
    throw KeyError(name + " is cut short: the key on line " + std::to_string(began) +
                   " has no END line");
  }
  if (keys == 0 && ascii.find("GPUSSL KEY REFERENCE") != std::string_view::npos) {
    RefuseReference(name);
  }
  if (keys == 0) {
    throw KeyError(name + (ascii.find("PRIVATE KEY") == std::string_view::npos
                               ? " holds no private key, only public parts"
                               : " is damaged: the key's BEGIN line does not stand alone"));
  }
  std::string tidy;
  tidy.reserve(2 * ascii.size() + 2);
  ForEachPart(ascii, '\n', [&](std::string_view line) {
    if (line = Trim(line); line.empty()) return;
    tidy.append(line).append(line.starts_with("DEK-Info") ? "\n\n" : "\n");
  });
  return tidy;
}

std::string NameOf(const ASN1_OBJECT* object) {
  char name[128] = {};
  OBJ_obj2txt(name, sizeof(name), object, 0);
  return name;
}

// With a cipher that OpenSSL lacks, the right passphrase fails as a wrong one does.
void RequireCipher(const std::string& cipher, const std::string& name) {
  const OsslPtr<EVP_CIPHER, EVP_CIPHER_free> found(
      EVP_CIPHER_fetch(nullptr, cipher.c_str(), nullptr));
  if (found) return;
  throw KeyError(name + " is encrypted with " + cipher +
                 ", a cipher that OpenSSL has retired or lacks; convert it with openssl pkey "
                 "-provider default -provider legacy -aes256");
}

std::string CipherOf(const X509_ALGOR* scheme) {
  const int kind = OBJ_obj2nid(scheme->algorithm);
  if (kind == NID_pbes2) {
    const OsslPtr<PBE2PARAM, PBE2PARAM_free> parameters(static_cast<PBE2PARAM*>(
        ASN1_TYPE_unpack_sequence(ASN1_ITEM_rptr(PBE2PARAM), scheme->parameter)));
    if (parameters) return NameOf(parameters->encryption->algorithm);
  }
  int cipher = NID_undef;
  EVP_PBE_find(EVP_PBE_TYPE_OUTER, kind, &cipher, nullptr, nullptr);
  return cipher > 0 ? OBJ_nid2sn(cipher) : NameOf(scheme->algorithm);
}

InfoPtr Decrypt(const X509_SIG* sealed, const char* passphrase, const Attempt& attempt) {
  const X509_ALGOR* scheme = nullptr;
  X509_SIG_get0(sealed, &scheme, nullptr);
  RequireCipher(CipherOf(scheme), attempt.name);
  InfoPtr info(PKCS8_decrypt(sealed, passphrase, attempt.size()));
  if (!info) attempt.BlamePassphrase();
  return info;
}

PkeyPtr FromPkcs8(const PKCS8_PRIV_KEY_INFO* info, const std::string& name) {
  if (PkeyPtr key{EVP_PKCS82PKEY(info)}) return key;
  const X509_ALGOR* algorithm = nullptr;
  PKCS8_pkey_get0(nullptr, nullptr, nullptr, &algorithm, info);
  try {
    RequireOpenSslFor(SchemeOf(*algorithm));
  } catch (const std::invalid_argument& error) {
    throw KeyError(name + " cannot be used: " + error.what());
  }
  throw KeyError(name + " is damaged: its key's numbers cannot be read");
}

void FreeSafes(STACK_OF(PKCS7) * safes) { sk_PKCS7_pop_free(safes, PKCS7_free); }
void FreeBags(STACK_OF(PKCS12_SAFEBAG) * bags) {
  sk_PKCS12_SAFEBAG_pop_free(bags, PKCS12_SAFEBAG_free);
}

// PKCS12_parse would need the certificates too, which older exports encrypt with RC2, a cipher that
// the default provider lacks.
PkeyPtr FromPkcs12(PKCS12* bundle, const Attempt& attempt) {
  const char* text = attempt.text();
  const int size = attempt.size();
  const auto verifies = [&] { return PKCS12_verify_mac(bundle, text, size) == 1; };
  if (PKCS12_mac_present(bundle) == 1 && !verifies()) {
    text = nullptr;  // An empty passphrase has two encodings.
    if (size != 0 || !verifies()) attempt.BlamePassphrase();
  }

  PkeyPtr key;
  const X509_ALGOR* unopened = nullptr;
  const OsslPtr<STACK_OF(PKCS7), FreeSafes> safes(PKCS12_unpack_authsafes(bundle));
  for (int i = 0; i < sk_PKCS7_num(safes.get()); ++i) {
    PKCS7* const safe = sk_PKCS7_value(safes.get(), i);
    const bool is_encrypted = PKCS7_type_is_encrypted(safe) && safe->d.encrypted != nullptr;
    const OsslPtr<STACK_OF(PKCS12_SAFEBAG), FreeBags> bags(
        is_encrypted ? PKCS12_unpack_p7encdata(safe, text, size) : PKCS12_unpack_p7data(safe));
    if (!bags && is_encrypted) unopened = safe->d.encrypted->enc_data->algorithm;
    for (int j = 0; j < sk_PKCS12_SAFEBAG_num(bags.get()); ++j) {
      const PKCS12_SAFEBAG* const bag = sk_PKCS12_SAFEBAG_value(bags.get(), j);
      const X509_SIG* const sealed = PKCS12_SAFEBAG_get0_pkcs8(bag);
      const InfoPtr opened = sealed != nullptr ? Decrypt(sealed, text, attempt) : nullptr;
      const PKCS8_PRIV_KEY_INFO* const info =
          opened ? opened.get() : PKCS12_SAFEBAG_get0_p8inf(bag);
      if (info == nullptr) continue;
      if (key) throw KeyError(attempt.name + " holds several private keys; keep one");
      key = FromPkcs8(info, attempt.name);
    }
  }
  if (key) return key;
  if (unopened == nullptr) throw KeyError(attempt.name + " holds no private key");
  RequireCipher(CipherOf(unopened), attempt.name + " shows no private key, and the rest of it");
  attempt.BlamePassphrase();
}

// FromDer returns null if the bytes have none of the structures of a key.
PkeyPtr FromDer(std::span<const uint8_t> der, const Attempt& attempt) {
  if (BeginsReference({reinterpret_cast<const char*>(der.data()), der.size()})) {
    RefuseReference(attempt.name);
  }
  const auto parse = [der](auto decode) {
    const uint8_t* at = der.data();
    return decode(nullptr, &at, std::ssize(der));
  };
  if (const OsslPtr<PKCS12, PKCS12_free> bundle{parse(d2i_PKCS12)}) {
    return FromPkcs12(bundle.get(), attempt);
  }
  if (const OsslPtr<X509_SIG, X509_SIG_free> sealed{parse(d2i_X509_SIG)}) {
    return FromPkcs8(Decrypt(sealed.get(), attempt.text(), attempt).get(), attempt.name);
  }
  if (const InfoPtr info{parse(d2i_PKCS8_PRIV_KEY_INFO)}) {
    return FromPkcs8(info.get(), attempt.name);
  }
  EVP_PKEY* key = nullptr;
  const OsslPtr<OSSL_DECODER_CTX, OSSL_DECODER_CTX_free> decoder(OSSL_DECODER_CTX_new_for_pkey(
      &key, "DER", nullptr, nullptr, EVP_PKEY_KEYPAIR, nullptr, nullptr));
  if (!decoder) throw std::bad_alloc();
  const uint8_t* at = der.data();
  size_t left = der.size();
  OSSL_DECODER_from_data(decoder.get(), &at, &left);
  return PkeyPtr(key);
}

bool IsOneSequence(std::span<const uint8_t> der) {
  const uint8_t* at = der.data();
  long length = 0;
  int tag = 0, tag_class = 0;
  return ASN1_get_object(&at, &length, &tag, &tag_class, std::ssize(der)) == V_ASN1_CONSTRUCTED &&
         tag == V_ASN1_SEQUENCE && at + length == der.data() + der.size();
}

// One block of a PEM file.
class PemBlock {
 public:
  explicit PemBlock(BIO* from) {
    PEM_read_bio_ex(from, &label_, &header_, &der_, &room_,
                    PEM_FLAG_SECURE | PEM_FLAG_EAY_COMPATIBLE);
    size_ = room_;
  }
  PemBlock(const PemBlock&) = delete;
  PemBlock& operator=(const PemBlock&) = delete;
  ~PemBlock() {
    OPENSSL_secure_free(label_);
    OPENSSL_secure_free(header_);
    OPENSSL_secure_clear_free(der_, room_);
  }

  [[nodiscard]] bool was_read() const { return label_ != nullptr; }
  [[nodiscard]] std::string_view label() const { return label_; }
  [[nodiscard]] std::span<const uint8_t> der() const { return {der_, static_cast<size_t>(size_)}; }

  // Decrypt undoes the encryption that a header names, as in the formats from before PKCS#8.
  void Decrypt(const Attempt& attempt) {
    constexpr std::string_view kField = "DEK-Info:";
    const std::string_view header = header_;
    const size_t field = header.find(kField);
    if (field == std::string_view::npos) return;
    const std::string_view value = header.substr(field + kField.size());
    RequireCipher(std::string(Trim(value.substr(0, value.find_first_of(",\n")))), attempt.name);
    EVP_CIPHER_INFO cipher = {};
    if (PEM_get_EVP_CIPHER_INFO(header_, &cipher) != 1) {
      throw KeyError(attempt.name + " is damaged: its DEK-Info line cannot be read");
    }
    const auto give = [](char* buffer, int size, int /*for_writing*/, void* text) {
      return static_cast<int>(static_cast<std::string_view*>(text)->copy(buffer, size));
    };
    std::string_view passphrase(attempt.text(), attempt.size());
    if (PEM_do_header(&cipher, der_, &size_, give, &passphrase) != 1 || !IsOneSequence(der())) {
      attempt.BlamePassphrase();
    }
  }

 private:
  char* label_ = nullptr;
  char* header_ = nullptr;
  uint8_t* der_ = nullptr;
  long room_ = 0, size_ = 0;
};

PkeyPtr FromPem(std::string_view ascii, const Attempt& attempt) {
  const SecretText text(TidyPem(ascii, attempt.name));
  const OsslPtr<BIO, BIO_free> bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
  if (!bio) throw std::bad_alloc();
  for (;;) {
    PemBlock block(bio.get());
    if (!block.was_read()) return nullptr;
    if (!block.label().ends_with("PRIVATE KEY")) continue;
    block.Decrypt(attempt);
    return FromDer(block.der(), attempt);
  }
}

// TextOf is empty for DER, since AsAscii would branch on the bytes of a key in that.
std::string TextOf(std::string_view file) {
  const std::span<const uint8_t> bytes = BytesIn(file);
  const bool is_long_sequence = bytes.size() > 1 && bytes[0] == 0x30 && bytes[1] >= 0x80;
  return is_long_sequence || IsOneSequence(bytes) ? "" : AsAscii(file);
}

// CountKeys counts references too.
int CountKeys(std::string_view ascii) {
  int keys = 0;
  ForEachPart(ascii, '\n', [&keys](std::string_view line) {
    line = Trim(line);
    const bool is_key = line.ends_with("PRIVATE KEY-----") || line.ends_with("KEY REFERENCE-----");
    if (is_key && line.starts_with("-----BEGIN ")) ++keys;
  });
  return keys;
}

std::optional<Reference> ReferenceIn(std::string_view file, const std::string& name) {
  if (file.size() > kLargestKeyFile) return std::nullopt;
  const ErrorsHidden hidden;
  try {
    if (BeginsReference(file)) return ParseReference(file);
    const SecretText ascii(TextOf(file));
    std::optional<Reference> reference = FindReference(ascii);
    if (reference && CountKeys(ascii) > 1) {
      throw KeyError(name + " holds a reference and another key; keep one");
    }
    return reference;
  } catch (const std::invalid_argument& error) {
    throw KeyError(name + " is a reference that cannot be used: " + error.what());
  }
}

PkeyPtr Open(std::string_view file, const Attempt& attempt) {
  const SecretText ascii(TextOf(file));
  const bool is_pem = ascii.find("-----BEGIN ") != std::string::npos;
  if (PkeyPtr key = is_pem ? FromPem(ascii, attempt) : FromDer(BytesIn(file), attempt)) return key;
  throw KeyError(attempt.name + (is_pem ? " is damaged, or is not in one of OpenSSL's formats"
                                        : " is not a private key in PEM, DER or PKCS#12"));
}

KeyOrReference DecodeEither(std::string_view file, const char* passphrase,
                            const std::string& name) {
  if (std::optional<Reference> reference = ReferenceIn(file, name)) return *reference;
  if (passphrase == nullptr) return DecodeKey(file, std::nullopt, name);
  return DecodeKey(file, passphrase, name);
}

}  // namespace

std::string AsAscii(std::string_view file) {
  std::string ascii;
  ascii.reserve(file.size());
  char before = 0;
  for (const char c : file) {
    if (c == 0 || (c & 0x80) != 0) continue;
    if (c != '\n' || before != '\r') ascii += c == '\r' ? '\n' : c;
    before = c;
  }
  return ascii;
}

std::string PassphraseFrom(const std::string& source) {
  if (source.starts_with("file:")) {
    const SecretText text(ReadFile(source.substr(5), kLargestKeyFile, Writer::kAwaited));
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
      throw std::runtime_error(source.substr(5) + " is in UTF-16; save it as UTF-8");
    }
    return text.substr(0, text.find_first_of("\r\n"));
  }
  if (!source.starts_with("env:")) throw std::runtime_error("--pass takes file:PATH or env:NAME");
  const char* const value = std::getenv(source.c_str() + 4);
  if (value == nullptr) {
    throw std::runtime_error("the variable " + source.substr(4) + " is not set");
  }
  return value;
}

std::deque<SecretText> SpellingsOf(std::string_view passphrase) {
  std::deque<SecretText> spellings;
  const auto add = [&](std::string_view text) {
    for (const char* const ending : {"", "\r"}) {
      SecretText& spelling = spellings.emplace_back("");
      spelling.reserve(text.size() + 1);
      spelling.append(text).append(ending);
    }
  };
  add(WithoutByteOrderMark(passphrase));
  if (spellings[0].size() != passphrase.size()) add(passphrase);
  return spellings;
}

PkeyPtr DecodeKey(std::string_view file, std::optional<std::string_view> passphrase,
                  const std::string& name) {
  if (file.empty()) throw KeyError(name + " is empty");
  if (file.size() > kLargestKeyFile) throw KeyError(name + " is too large for a key, over 1 MiB");
  const ErrorsHidden hidden;
  if (!passphrase) return Open(file, {nullptr, name});
  const std::deque<SecretText> spellings = SpellingsOf(*passphrase);
  for (size_t i = 0;; ++i) {
    try {
      return Open(file, {&spellings[i], name});
    } catch (const PassphraseError&) {
      if (i + 1 == spellings.size()) throw;
    }
  }
}

PkeyPtr DecodeKeyForCommand(std::string_view file, const std::string* passphrase,
                            const std::string& path) {
  const bool is_given = passphrase != nullptr;
  try {
    return DecodeKey(file, is_given ? std::optional<std::string_view>(*passphrase) : std::nullopt,
                     path);
  } catch (const PassphraseError& error) {
    std::string why = error.what();
    if (!is_given) throw KeyError(why + "; give --pass file:PATH");
    if (passphrase->empty()) why += "; it is empty";
    if (Trim(*passphrase).size() != passphrase->size()) {
      why += "; the spaces at its ends are part of it";
    }
    throw KeyError(why);
  }
}

KeyOrReference DecodeKeyOrReference(const void* bytes, size_t size, const char* passphrase) {
  if (bytes == nullptr && size != 0) throw KeyError("bytes is null");
  return DecodeEither({static_cast<const char*>(bytes), size}, passphrase, "the key's data");
}

KeyOrReference LoadKeyOrReference(const char* path, const char* passphrase) try {
  const SecretText file(ReadFile(path, kLargestKeyFile, Writer::kAwaited));
  return DecodeEither(file, passphrase, path);
} catch (const std::system_error& error) {
  throw KeyError(error.what());
}

KeyOrReference ReadKeyOrReference(const std::string& path, const std::optional<std::string>& pass) {
  const SecretText file(ReadFile(path, kLargestKeyFile, Writer::kAwaited));
  if (std::optional<Reference> reference = ReferenceIn(file, path)) return *reference;
  const SecretText secret(pass ? PassphraseFrom(*pass) : "");
  return DecodeKeyForCommand(file, pass ? &secret : nullptr, path);
}

}  // namespace gpussl
