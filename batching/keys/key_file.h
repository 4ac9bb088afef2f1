// Private keys, as people keep them: PEM, which may hold certificates too, DER or PKCS#12. Nothing
// here prompts, or leaves an entry in OpenSSL's queue of errors.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "batching/common/system/ossl_ptr.h"
#include "cuda/base/wiped.h"

namespace gpussl {

inline constexpr size_t kLargestKeyFile = 1 << 20;

struct SecretText : std::string {
  explicit SecretText(std::string text) : std::string(std::move(text)) {}
  SecretText(const SecretText&) = delete;
  SecretText& operator=(const SecretText&) = delete;
  ~SecretText() { Wipe(data(), capacity()); }
};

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
// These two are the halves of ReadKey. PassphraseFrom keeps a file's byte order mark, and
// `passphrase` may be null.
std::string PassphraseFrom(const std::string& source);
PkeyPtr DecodeKeyForCommand(std::string_view file, const std::string* passphrase,
                            const std::string& path);

// AsAscii undoes UTF-16 and byte order marks, and makes each line end with one LF.
std::string AsAscii(std::string_view file);

}  // namespace gpussl
