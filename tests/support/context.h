// Library contexts with and without gpussl, configured as an operator would.
#pragma once

#include <openssl/provider.h>

#include <filesystem>
#include <map>
#include <string>

#include "batching/common/system/ossl_ptr.h"

namespace gpussl::test {

// BuildDirectory is the parent of the folder that holds this program.
std::filesystem::path BuildDirectory();

class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  [[nodiscard]] std::string operator/(const std::string& name) const { return path_ / name; }
  // Write returns the file's path.
  [[nodiscard]] std::string Write(const std::string& name, const std::string& text) const;

 private:
  std::filesystem::path path_;
};

using SettingMap = std::map<std::string, std::string>;

// Configuration is the text of an openssl.cnf that activates the built module. Unless `settings`
// names a socket, it looks for no daemon.
std::string Configuration(SettingMap settings);
std::string StockConfiguration();

// NumberIn returns the value of the first member of that name, or 0.
uint64_t NumberIn(const std::string& json, const std::string& name);
// CountersOf returns one algorithm's part of the JSON counters.
std::string CountersOf(const std::string& json, const std::string& algorithm);

// Operations, by where they ran.
struct Split {
  uint64_t device = 0;
  uint64_t cpu = 0;

  Split operator-(const Split& earlier) const {
    return {device - earlier.device, cpu - earlier.cpu};
  }
  bool operator==(const Split&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Split& counts) {
    return out << counts.device << " on the device, " << counts.cpu << " on the CPU";
  }
};

class Context {
 public:
  // With `builtin`, a configuration that names no module gets that as gpussl.
  explicit Context(const std::string& configuration, OSSL_provider_init_fn* builtin = nullptr);
  static Context Stock() { return Context(StockConfiguration()); }
  static Context With(const SettingMap& settings) { return Context(Configuration(settings)); }

  [[nodiscard]] OSSL_LIB_CTX* get() const { return context_.get(); }
  // The counters are the whole process's. They are zeros without gpussl.
  [[nodiscard]] Split counts(const std::string& algorithm = "rsa") const;
  // Stat returns the number of that name in one algorithm's JSON counters, or 0.
  [[nodiscard]] uint64_t Stat(const std::string& name, const std::string& algorithm = "rsa") const;
  [[nodiscard]] uint64_t CpuBecause(const std::string& reason) const { return Stat(reason); }
  [[nodiscard]] std::string Text(const char* parameter) const;

 private:
  void Ask(OSSL_PARAM* request) const;

  LibCtxPtr context_;
};

}  // namespace gpussl::test
