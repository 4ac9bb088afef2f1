#include "batching/cli/why_not_loaded.h"

#include <dlfcn.h>
#include <openssl/conf.h>
#include <openssl/err.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "batching/system/ossl_ptr.h"

namespace gpussl::cli {
namespace {

// Unlike NCONF_get_string, this does not fall back on the default section.
const char* ValueIn(const CONF* conf, const char* section, const char* name) {
  const STACK_OF(CONF_VALUE)* const values = NCONF_get_section(conf, section);
  for (int i = 0; i < sk_CONF_VALUE_num(values); ++i) {
    const CONF_VALUE* const each = sk_CONF_VALUE_value(values, i);
    if (std::strcmp(each->name, name) == 0) return each->value;
  }
  return nullptr;
}

std::string WhyModuleFails(const char* module) {
  const char* const variable = std::getenv("OPENSSL_MODULES");
  const std::filesystem::path path =
      std::filesystem::path(variable != nullptr ? variable
                                                : OPENSSL_info(OPENSSL_INFO_MODULES_DIR)) /
      (module != nullptr ? module : "gpussl.so");
  if (dlopen(path.c_str(), RTLD_NOW) == nullptr) {
    return std::string("the module does not load (") + dlerror() +
           "); set module to the full path of gpussl.so";
  }
  return "the module " + path.string() +
         " was not activated; correct any mistake before it in the file, and see that it is "
         "gpussl's";
}

}  // namespace

std::string TakeOpenSslErrors() {
  std::string text;
  const char* detail = nullptr;
  while (const auto error = ERR_get_error_all(nullptr, nullptr, nullptr, &detail, nullptr)) {
    const char* const reason = ERR_reason_error_string(error);
    if (reason == nullptr) continue;
    text.append(text.empty() ? "" : "; ").append(reason);
    if (*detail != '\0') text.append(": ").append(detail);
  }
  return text;
}

std::string WhyNotLoaded(const std::string& path) {
  const std::string advice =
      "; examples/openssl.cnf shows how, or point OPENSSL_CONF at such a file";
  if (access(path.c_str(), R_OK) != 0) {
    return "cannot read " + path + " (" + std::strerror(errno) +
           "); correct OPENSSL_CONF or --config";
  }
  ERR_clear_error();
  const OsslPtr<CONF, NCONF_free> conf(NCONF_new(nullptr));
  long line = 0;  // NOLINT(google-runtime-int): OpenSSL's type.
  if (NCONF_load(conf.get(), path.c_str(), &line) != 1) {
    return "correct line " + std::to_string(line) + " of " + path + " (" + TakeOpenSslErrors() +
           ")";
  }

  const char* section = "default";
  for (const char* name : {"openssl_conf", "providers", "gpussl"}) {
    const char* const next = ValueIn(conf.get(), section, name);
    if (next == nullptr) {
      const bool top = std::strcmp(section, "default") == 0;
      return path + " has no \"" + name + " = ...\" line " +
             (top ? "before its first section" : "in [" + std::string(section) + "]") + advice;
    }
    section = next;
  }
  if (ValueIn(conf.get(), section, "activate") == nullptr) {
    return path + " has no \"activate = 1\" line in [" + section + "]" + advice;
  }
  return WhyModuleFails(ValueIn(conf.get(), section, "module"));
}

}  // namespace gpussl::cli
