#include "tests/support/context.h"

#include <openssl/params.h>

#include <cstdlib>
#include <fstream>
#include <vector>

#include "tests/support/keys.h"

namespace gpussl::test {
namespace {

constexpr const char* kHeader =
    "openssl_conf = init\n"
    "[default_provider]\nactivate = 1\n"
    "[init]\nproviders = providers\nalg_section = algorithms\n"
    "[providers]\ndefault = default_provider\n";

}  // namespace

std::filesystem::path BuildDirectory() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

TemporaryDirectory::TemporaryDirectory() {
  std::string name = std::filesystem::temp_directory_path() / "gpussl-XXXXXX";
  Require(mkdtemp(name.data()) != nullptr, "mkdtemp");
  path_ = name;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryDirectory::Write(const std::string& name, const std::string& text) const {
  std::ofstream(path_ / name) << text;
  return path_ / name;
}

std::string Configuration(SettingMap settings) {
  settings.try_emplace("socket", "none");
  settings.try_emplace("module", BuildDirectory() / "gpussl.so");
  std::string text = std::string(kHeader) + "gpussl = gpussl\n[gpussl]\nactivate = 1\n";
  for (const auto& [name, value] : settings) {
    if (!value.empty()) text.append(name).append(" = ").append(value).append("\n");
  }
  return text + "[algorithms]\ndefault_properties = ?provider=gpussl,?gpussl.offload=yes\n";
}

std::string StockConfiguration() { return std::string(kHeader) + "[algorithms]\n"; }

Context::Context(const std::string& configuration, OSSL_provider_init_fn* builtin)
    : context_(OSSL_LIB_CTX_new()) {
  if (builtin != nullptr) OSSL_PROVIDER_add_builtin(get(), "gpussl", builtin);
  const TemporaryDirectory directory;
  Require(
      OSSL_LIB_CTX_load_config(get(), directory.Write("openssl.cnf", configuration).c_str()) == 1,
      "loading the configuration");
}

void Context::Ask(OSSL_PARAM* request) const {
  const auto ask = [](OSSL_PROVIDER* provider, void* params) {
    return OSSL_PROVIDER_get_params(provider, static_cast<OSSL_PARAM*>(params));
  };
  Require(OSSL_PROVIDER_do_all(get(), ask, request) == 1, "reading the provider's parameters");
}

Split Context::counts(const std::string& algorithm) const {
  Split counts;
  const std::string names[] = {algorithm + ".device", algorithm + ".cpu"};
  OSSL_PARAM request[] = {OSSL_PARAM_uint64(names[0].c_str(), &counts.device),
                          OSSL_PARAM_uint64(names[1].c_str(), &counts.cpu), OSSL_PARAM_END};
  Ask(request);
  return counts;
}

std::string Context::Text(const char* parameter) const {
  std::vector<char> text(size_t{1} << 16);
  OSSL_PARAM request[] = {OSSL_PARAM_utf8_string(parameter, text.data(), text.size() - 1),
                          OSSL_PARAM_END};
  Ask(request);
  return text.data();
}

uint64_t Context::Stat(const std::string& name, const std::string& algorithm) const {
  return NumberIn(CountersOf(Text("stats"), algorithm), name);
}

std::string CountersOf(const std::string& json, const std::string& algorithm) {
  const size_t start = std::min(json.find('"' + algorithm + "\": {"), json.size());
  return json.substr(start, json.find("}}", start) - start);
}

uint64_t NumberIn(const std::string& json, const std::string& name) {
  const size_t at = json.find('"' + name + "\": ");
  return at == std::string::npos ? 0 : std::stoull(json.substr(at + name.size() + 4));
}

}  // namespace gpussl::test
