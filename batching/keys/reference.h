// A reference stands in a key file's place for a key that the daemon holds. It has no secret.
//
// It is PKCS#8 under the key's own algorithm identifier, so that it goes wherever a key goes. In
// place of the private key it has this, which no reader of keys takes for one:
//
//   SEQUENCE
//     UTF8String  "gpussl key reference"
//     INTEGER     the version, 2
//     SEQUENCE
//       UTF8String            the key's name
//       SubjectPublicKeyInfo  its public half
//
// Version 1 is a PEM block with a label of its own, and is only read.
//
// What reads a reference throws std::invalid_argument with the cause, and leaves nothing in
// OpenSSL's queue of errors. Only PublicKeyOf needs OpenSSL to know the key's algorithm.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "batching/common/system/ossl_ptr.h"
#include "batching/keys/key_tag.h"
#include "batching/schemes/scheme.h"

namespace gpussl {

// This line stands above the PEM block.
inline constexpr std::string_view kReferenceNotice =
    "# This is no key and no backup. It only names a key that the gpussl daemon holds.\n";
// Both are in bytes of DER. The head is enough to tell a reference from a key.
inline constexpr size_t kReferenceHead = 144;
inline constexpr size_t kLargestReference = 8192;

struct Reference {
  [[nodiscard]] KeyTag tag() const { return TagOf(name, public_info); }
  bool operator==(const Reference&) const = default;

  std::string name;
  std::string public_info;  // A SubjectPublicKeyInfo, in DER.
};

// ReferenceTo takes a key of one of the schemes. It throws std::runtime_error.
[[nodiscard]] Reference ReferenceTo(std::string_view name, const EVP_PKEY* key);
[[nodiscard]] std::string ReferenceInDer(const Reference& reference);
[[nodiscard]] std::string ReferenceInPem(const Reference& reference);

// BeginsReference takes any bytes, of which it needs only the head. It allocates nothing.
//
// Secret: `der`, if it is a key. Only its structure chooses a branch.
[[nodiscard]] bool BeginsReference(std::string_view der) noexcept;
// SizeOfSequence takes the first four bytes of DER, and returns 0 unless a reference could follow.
[[nodiscard]] size_t SizeOfSequence(std::string_view der) noexcept;
[[nodiscard]] Reference ParseReference(std::string_view der);

// ReadReferenceBlock reads through one PEM block of any label, from lines that keep their ends, are
// cut after kLongestPemLine bytes, and are empty past the last. If the block is no reference, it
// has allocated nothing.
inline constexpr size_t kLongestPemLine = 255;
[[nodiscard]] std::optional<Reference> ReadReferenceBlock(
    const std::function<std::string_view()>& next_line);

// FindReference returns the first reference in a file of DER, or of PEM with any other blocks.
[[nodiscard]] std::optional<Reference> FindReference(std::string_view file);

// SchemeOf refuses a key that is of no scheme, or has an impossible size.
[[nodiscard]] const Scheme& SchemeOf(const Reference& reference);

// PublicKeyOf returns a key of the default provider's, which must be active in `context`.
[[nodiscard]] PkeyPtr PublicKeyOf(const Reference& reference, OSSL_LIB_CTX* context);

}  // namespace gpussl
