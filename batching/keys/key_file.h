// Private keys, as people keep them: PEM, which may hold certificates too, DER or PKCS#12. Nothing
// here prompts, or leaves an entry in OpenSSL's queue of errors.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "batching/common/system/ossl_ptr.h"

namespace gpussl {

inline constexpr size_t kLargestKeyFile = 1 << 20;

// KeyError says why some bytes gave no key.
class KeyError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// DecodeKey throws KeyError, in which it calls the bytes `name`. The key may be of any algorithm.
//
// Secret: `file`, `passphrase` and the result.
PkeyPtr DecodeKey(std::string_view file, std::optional<std::string_view> passphrase,
                  const std::string& name);

// These two are for the C interface, and throw KeyError too. `passphrase` may be null.
PkeyPtr DecodeKey(const void* bytes, size_t size, const char* passphrase);
PkeyPtr LoadKey(const char* path, const char* passphrase);

// ReadKey is for commands. `pass` is the value of their --pass, file:PATH or env:NAME, and either
// file may be a pipe. It throws with the cause.
PkeyPtr ReadKey(const std::string& path, const std::optional<std::string>& pass);

}  // namespace gpussl
