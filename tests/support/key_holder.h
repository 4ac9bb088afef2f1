// A daemon with a folder of held keys, and references to them.
#pragma once

#include <openssl/pem.h>

#include <string>
#include <vector>

#include "tests/support/daemon_process.h"
#include "tests/support/keys.h"

namespace gpussl::test {

// No host has a GPU of this number.
inline constexpr const char* kNoGpu = "99";

inline PkeyPtr LoadKeyFile(const Context& context, const std::string& path) {
  const OsslPtr<BIO, BIO_free> file(BIO_new_file(path.c_str(), "r"));
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  return PkeyPtr(PEM_read_bio_PrivateKey_ex(file.get(), nullptr, no_passphrase, nullptr,
                                            context.get(), nullptr));
}

class KeyHolder : public DaemonProcess {
 public:
  using DaemonProcess::DaemonProcess;

  [[nodiscard]] std::string folder() const { return files_ / "keys"; }
  void Start() { DaemonProcess::Start({"--keys", folder()}); }

  // Add returns the reference's path.
  std::string Add(const std::string& name, const EVP_PKEY* key,
                  const std::vector<std::string>& options = {}) const {
    const std::string file = files_ / (name + ".pem");
    std::string reference = files_ / (name + ".ref");
    Require(PEM_write_bio_PrivateKey(OsslPtr<BIO, BIO_free>(BIO_new_file(file.c_str(), "w")).get(),
                                     key, nullptr, nullptr, 0, nullptr, nullptr) == 1,
            "writing a key");
    std::vector<std::string> words = {"add", name, "--in", file, "--out", reference};
    words.insert(words.end(), options.begin(), options.end());
    if (geteuid() != 0) words.insert(words.end(), {"--allow", std::to_string(geteuid())});
    Key(words);
    return reference;
  }
  std::string Add(const std::string& name, const RawKey& key,
                  const std::vector<std::string>& options = {}) const {
    return Add(name, key.Import(nullptr).get(), options);
  }

  // Key runs `gpussl key`, which must succeed, and returns what it says.
  std::string Key(std::vector<std::string> words) const {
    words.insert(words.begin(), {program(), "key"});
    words.insert(words.end(), {"--keys", folder()});
    Subprocess command(words);
    std::string said = command.ReadAll();
    Require(command.Wait() == 0, said);
    return said;
  }

  // Held returns one of the daemon's counts for all held keys.
  [[nodiscard]] uint64_t Held(const std::string& count) const {
    return NumberIn(CountersOf(Status(), "held_keys"), count);
  }

 private:
  const TemporaryDirectory files_;
};

}  // namespace gpussl::test
