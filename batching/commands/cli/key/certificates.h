// A key's certificates, as people keep them. What fails here throws std::runtime_error.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "batching/keys/stored_key.h"

namespace gpussl::cli {

// The blocks of a file in PEM that are not keys, without their indentation.
struct PublicBlocks {
  Chain certificates;
  std::string dh_parameters;  // In PEM. HAProxy takes them from the file that has the key.
};

// `path` is for the message.
[[nodiscard]] PublicBlocks PublicBlocksIn(std::string_view file, const std::string& path);

// KeyBlocksIn counts the blocks of every other label, each of which may be a key.
[[nodiscard]] int KeyBlocksIn(std::string_view file);

// PublicBlocksBesideKey takes a key's file in any format. Without `with_certificates`, it does not
// try for those of PKCS#12.
[[nodiscard]] PublicBlocks PublicBlocksBesideKey(std::string_view file,
                                                 const std::string* passphrase,
                                                 const std::string& path, bool with_certificates);
// ReadCertificates takes a file in PEM or DER, which must have some.
[[nodiscard]] Chain ReadCertificates(const std::string& path);

// ChainOf puts first the certificate of the key whose SubjectPublicKeyInfo is given. It throws if
// there are certificates, and none is that key's.
[[nodiscard]] Chain ChainOf(std::string_view public_info, Chain certificates,
                            const std::string& path);

[[nodiscard]] std::string InPem(const Chain& chain);

}  // namespace gpussl::cli
