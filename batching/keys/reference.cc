#include "batching/keys/reference.h"

#include <openssl/asn1t.h>
#include <openssl/core_names.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <algorithm>
#include <array>

#include "batching/common/system/der.h"
#include "batching/common/system/errors_hidden.h"
#include "batching/common/system/public_info.h"
#include "batching/common/system/text.h"
#include "batching/schemes/rsa/first_format.h"
#include "cuda/base/wiped.h"

namespace gpussl {
namespace {

constexpr int kVersion = 2;
constexpr std::string_view kMark = "gpussl key reference";
constexpr std::string_view kFirstLabel = "GPUSSL KEY REFERENCE";
constexpr uint8_t kSequence = V_ASN1_SEQUENCE | V_ASN1_CONSTRUCTED;

// PKCS#8's PrivateKeyInfo.
struct Outer {
  int32_t version;
  ASN1_STRING* algorithm;
  ASN1_OCTET_STRING* envelope;
  STACK_OF(X509_ATTRIBUTE) * attributes;
};

// Every version will have this much in common.
struct Envelope {
  ASN1_UTF8STRING* mark;
  int32_t version;
  ASN1_STRING* body;
};

struct Body {
  ASN1_UTF8STRING* name;
  ASN1_STRING* public_info;
};

// clang-format off
ASN1_SEQUENCE(Outer) = {
    ASN1_EMBED(Outer, version, INT32),
    ASN1_SIMPLE(Outer, algorithm, ASN1_SEQUENCE),
    ASN1_SIMPLE(Outer, envelope, ASN1_OCTET_STRING),
    ASN1_IMP_SET_OF_OPT(Outer, attributes, X509_ATTRIBUTE, 0),
} ASN1_SEQUENCE_END(Outer)

ASN1_SEQUENCE(Envelope) = {
    ASN1_SIMPLE(Envelope, mark, ASN1_UTF8STRING),
    ASN1_EMBED(Envelope, version, INT32),
    ASN1_SIMPLE(Envelope, body, ASN1_SEQUENCE),
} ASN1_SEQUENCE_END(Envelope)

ASN1_SEQUENCE(Body) = {
    ASN1_SIMPLE(Body, name, ASN1_UTF8STRING),
    ASN1_SIMPLE(Body, public_info, ASN1_SEQUENCE),
} ASN1_SEQUENCE_END(Body)
    // clang-format on

    Reference Checked(Reference reference) {
  if (!IsKeyName(reference.name)) RefuseAsDamaged();
  std::ignore = reference.tag();
  return reference;
}

// Enter takes a header with that tag from the front of `der`, and returns the length that it gives.
// OpenSSL's own reader would raise an error for a length that reaches past the head.
std::optional<size_t> Enter(std::string_view& der, uint8_t tag) {
  const auto byte = [&der](size_t at) { return static_cast<uint8_t>(der[at]); };
  if (der.size() < 2 || byte(0) != tag) return std::nullopt;
  const size_t more = byte(1) < 0x80 ? 0 : byte(1) - 0x80;
  if (more > 2 || der.size() < 2 + more) return std::nullopt;
  size_t length = more == 0 ? byte(1) : 0;
  for (size_t i = 0; i < more; ++i) length = length << 8 | byte(2 + i);
  der.remove_prefix(2 + more);
  return length;
}

bool Skip(std::string_view& der, uint8_t tag) {
  const std::optional<size_t> length = Enter(der, tag);
  if (!length || *length > der.size()) return false;
  der.remove_prefix(*length);
  return true;
}

// LabelOf returns nothing unless the line is a boundary that begins with `start`.
std::string_view LabelOf(std::string_view line, std::string_view start) {
  constexpr std::string_view kDashes = "-----";
  line = Trim(WithoutByteOrderMark(line));
  if (!line.starts_with(start) || !line.ends_with(kDashes)) return {};
  return line.substr(start.size(), line.size() - start.size() - kDashes.size());
}

// DecodeGroups decodes base64 as far as it is good, and returns the number of bytes.
size_t DecodeGroups(std::string_view text, char* to) {
  size_t size = 0;
  for (; text.size() >= 4; text.remove_prefix(4), size += 3) {
    if (EVP_DecodeBlock(reinterpret_cast<uint8_t*>(to + size),
                        reinterpret_cast<const uint8_t*>(text.data()), 4) != 3) {
      break;
    }
  }
  return size;
}

// A PemReader goes through a file's lines, and holds the last one that it has read.
class PemReader {
 public:
  explicit PemReader(const std::function<std::string_view()>& next_line) : next_line_(next_line) {}

  std::optional<Reference> ReadBlock() {
    for (Advance(); !line_.empty(); Advance()) {
      // OpenSSL passes over an indented block. A reference may be indented all the same.
      const bool begins = WithoutByteOrderMark(line_).starts_with("-----BEGIN ");
      const std::string_view label = LabelOf(line_, "-----BEGIN ");
      if (label == kFirstLabel) {
        Advance();
        const std::string der = ReadRest({}, kFirstLabel);
        const ErrorsHidden hidden;
        const auto [name, public_info] = ParseFirstReference(der);
        return Checked({name, public_info});
      }
      if (label == PEM_STRING_PKCS8INF) {
        if (std::optional<Reference> reference = ReadKeyBlock()) return reference;
      }
      if (!begins) continue;
      while (!line_.empty() && !line_.starts_with("-----END ")) Advance();
      break;
    }
    return std::nullopt;
  }

 private:
  void Advance() { line_ = next_line_(); }

  // Secret: the block, unless it turns out to be a reference.
  std::optional<Reference> ReadKeyBlock() {
    constexpr size_t kHeadText = kReferenceHead / 3 * 4;
    Wiped<std::array<char, kHeadText + kLongestPemLine>> text;
    size_t size = 0;
    for (Advance(); size < kHeadText && !line_.empty() && LabelOf(line_, "-----END ").empty();
         Advance()) {
      size += Trim(line_).copy(&text[size], text.size() - size);
    }
    Wiped<std::array<char, kReferenceHead>> head;
    const size_t head_size = DecodeGroups({text.data(), std::min(size, kHeadText)}, head.data());
    if (!BeginsReference({head.data(), head_size})) return std::nullopt;
    return ParseReference(ReadRest({text.data(), size}, PEM_STRING_PKCS8INF));
  }

  // ReadRest adds to `text` the lines from the current one to the block's end, and decodes it.
  std::string ReadRest(std::string text, std::string_view label) {
    for (; LabelOf(line_, "-----END ") != label; Advance()) {
      if (line_.empty() || text.size() > 2 * kLargestReference) RefuseAsDamaged();
      text += Trim(line_);
    }
    std::string der(text.size() / 4 * 3, '\0');
    if (text.empty() || text.size() % 4 != 0 || DecodeGroups(text, der.data()) != der.size()) {
      RefuseAsDamaged();
    }
    const size_t padding = text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0;
    return der.substr(0, der.size() - padding);
  }

  const std::function<std::string_view()>& next_line_;
  std::string_view line_;
};

}  // namespace

Reference ReferenceTo(std::string_view name, const EVP_PKEY* key) {
  // A curve is named and a point uncompressed, as in the fingerprint. Other keys ignore both.
  const PkeyPtr copy(EVP_PKEY_dup(const_cast<EVP_PKEY*>(key)));
  if (!copy) throw std::runtime_error("OpenSSL cannot copy this key");
  const ErrorsHidden hidden;
  EVP_PKEY_set_utf8_string_param(copy.get(), OSSL_PKEY_PARAM_EC_ENCODING,
                                 OSSL_PKEY_EC_ENCODING_GROUP);
  EVP_PKEY_set_utf8_string_param(copy.get(), OSSL_PKEY_PARAM_EC_POINT_CONVERSION_FORMAT,
                                 OSSL_PKEY_EC_POINT_CONVERSION_FORMAT_UNCOMPRESSED);
  return {std::string(name), PublicInfoOf(copy.get())};
}

std::string ReferenceInDer(const Reference& reference) {
  const Der<Body, Body_it> body;
  SetBytes(body->name, reference.name);
  SetBytes(body->public_info, reference.public_info);
  const Der<Envelope, Envelope_it> envelope;
  SetBytes(envelope->mark, kMark);
  envelope->version = kVersion;
  SetBytes(envelope->body, body.Bytes());
  const Der<Outer, Outer_it> outer;
  SetBytes(outer->algorithm, SplitPublicInfo(reference.public_info).algorithm);
  SetBytes(outer->envelope, envelope.Bytes());
  return outer.Bytes();
}

std::string ReferenceInPem(const Reference& reference) {
  const std::string der = ReferenceInDer(reference);
  const OsslPtr<BIO, BIO_free> memory(BIO_new(BIO_s_mem()));
  if (!memory ||
      PEM_write_bio(memory.get(), PEM_STRING_PKCS8INF, "",
                    reinterpret_cast<const uint8_t*>(der.data()), std::ssize(der)) <= 0) {
    throw std::bad_alloc();
  }
  char* text = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(memory.get(), &text));
  return std::string(kReferenceNotice).append(text, size);
}

bool BeginsReference(std::string_view der) noexcept {
  return Enter(der, kSequence) && Skip(der, V_ASN1_INTEGER) && Skip(der, kSequence) &&
         Enter(der, V_ASN1_OCTET_STRING) && Enter(der, kSequence) &&
         Enter(der, V_ASN1_UTF8STRING) == kMark.size() && der.starts_with(kMark);
}

size_t SizeOfSequence(std::string_view der) noexcept {
  std::string_view rest = der;
  const std::optional<size_t> length = Enter(rest, kSequence);
  return length ? der.size() - rest.size() + *length : 0;
}

Reference ParseReference(std::string_view der) {
  if (der.size() > kLargestReference || !BeginsReference(der)) RefuseAsDamaged();
  const ErrorsHidden hidden;
  const Der<Outer, Outer_it> outer(der);
  const Der<Envelope, Envelope_it> envelope(BytesOf(outer->envelope));
  if (envelope->version != kVersion) {
    throw std::invalid_argument("its version is " + std::to_string(envelope->version) +
                                ", and this gpussl reads only 1 and 2; upgrade gpussl");
  }
  const Der<Body, Body_it> body(BytesOf(envelope->body));
  const std::string_view public_info = BytesOf(body->public_info);
  if (outer->version != 0 || SplitPublicInfo(public_info).algorithm != BytesOf(outer->algorithm)) {
    RefuseAsDamaged();
  }
  return Checked({std::string(BytesOf(body->name)), std::string(public_info)});
}

std::optional<Reference> ReadReferenceBlock(const std::function<std::string_view()>& next_line) {
  return PemReader(next_line).ReadBlock();
}

std::optional<Reference> FindReference(std::string_view file) {
  if (BeginsReference(file)) return ParseReference(file);
  const std::function next_line = [&file] {
    const std::string_view most = file.substr(0, kLongestPemLine);
    const std::string_view line = most.substr(0, std::min(most.find('\n'), most.size()) + 1);
    file.remove_prefix(line.size());
    return line;
  };
  while (!file.empty()) {
    if (std::optional<Reference> reference = ReadReferenceBlock(next_line)) return reference;
  }
  return std::nullopt;
}

const Scheme& SchemeOf(const Reference& reference) {
  const ErrorsHidden hidden;
  const PublicParts parts = SplitPublicInfo(reference.public_info);
  if (parts.key.empty()) RefuseAsDamaged();
  return SchemeOf(*Der<X509_ALGOR, X509_ALGOR_it>(parts.algorithm).get(), BytesIn(parts.key));
}

PkeyPtr PublicKeyOf(const Reference& reference, OSSL_LIB_CTX* context) {
  RequireOpenSslFor(SchemeOf(reference));
  const ErrorsHidden hidden;
  const auto* der = reinterpret_cast<const uint8_t*>(reference.public_info.data());
  PkeyPtr key(
      d2i_PUBKEY_ex(nullptr, &der, std::ssize(reference.public_info), context, "provider=default"));
  if (!key) RefuseAsDamaged();
  return key;
}

}  // namespace gpussl
