// The token's objects, and their attributes.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "batching/pkcs11/token_key.h"

namespace gpussl::pkcs11 {

// An Object never changes.
struct Object {
  struct Attribute {
    CK_ATTRIBUTE_TYPE type;
    std::string bytes;
    bool is_secret = false;  // It exists, and only the daemon has it.
  };

  [[nodiscard]] const Attribute* Find(CK_ATTRIBUTE_TYPE type) const;
  // Matches takes attributes whose pointers are valid.
  [[nodiscard]] bool Matches(std::span<const CK_ATTRIBUTE> wanted) const;
  // Read does what C_GetAttributeValue does.
  [[nodiscard]] CK_RV Read(std::span<CK_ATTRIBUTE> wanted) const;

  // It follows from what the object is, so it is the same in every process, and never another's.
  CK_OBJECT_HANDLE handle;
  CK_OBJECT_CLASS kind;
  std::shared_ptr<const TokenKey> key;  // For a certificate, that of its chain.
  std::vector<Attribute> attributes;
};

using Objects = std::vector<std::shared_ptr<const Object>>;

// ObjectsOf returns the private key, the public key and the certificates, or none for a key of a
// kind that this release does not know.
[[nodiscard]] Objects ObjectsOf(const std::shared_ptr<DaemonAccess>& daemon,
                                const ListedKey& listed);

}  // namespace gpussl::pkcs11
