// Private keys, as people keep them: PEM, which may hold certificates too, DER or PKCS#12. Nothing
// here prompts, or leaves an entry in OpenSSL's queue of errors.
#pragma once

#include <deque>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>

#include "batching/common/system/ossl_ptr.h"
#include "batching/keys/reference.h"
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

// The openssl command takes the CR and the byte order mark of a passphrase's file for part of the
// passphrase, so what it has encrypted may need any of these spellings.
std::deque<SecretText> SpellingsOf(std::string_view passphrase);

// DecodeKey throws KeyError, in which it calls the bytes `name`. The key may be of any algorithm.
//
// Secret: `file`, `passphrase` and the result.
PkeyPtr DecodeKey(std::string_view file, std::optional<std::string_view> passphrase,
                  const std::string& name);

// DecodeKeyForCommand is the same, with advice about --pass. `passphrase` may be null.
PkeyPtr DecodeKeyForCommand(std::string_view file, const std::string* passphrase,
                            const std::string& path);
// PassphraseFrom takes the value of --pass, file:PATH or env:NAME. It keeps a file's byte order
// mark.
std::string PassphraseFrom(const std::string& source);

// Whoever only uses a key takes a reference in its place. The functions above refuse one.
using KeyOrReference = std::variant<PkeyPtr, Reference>;

// These two are for the C interface, and throw KeyError too. `passphrase` may be null.
KeyOrReference DecodeKeyOrReference(const void* bytes, size_t size, const char* passphrase);
KeyOrReference LoadKeyOrReference(const char* path, const char* passphrase);
// This one is for commands. `pass` is the value of their --pass, and either file may be a pipe. It
// throws with the cause.
KeyOrReference ReadKeyOrReference(const std::string& path, const std::optional<std::string>& pass);

// AsAscii undoes UTF-16 and byte order marks, and makes each line end with one LF.
std::string AsAscii(std::string_view file);

}  // namespace gpussl
