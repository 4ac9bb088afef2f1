// `gpussl check`. It sees the provider only as any application does, through libcrypto.

#include <openssl/rand.h>
#include <openssl/rsa.h>

#include <climits>
#include <cstdlib>
#include <vector>

#include "batching/commands/cli/editor.h"
#include "batching/commands/cli/findings.h"
#include "batching/commands/cli/loaded.h"
#include "batching/commands/cli/options.h"
#include "batching/commands/cli/rivals.h"
#include "batching/commands/cli/why_not_loaded.h"
#include "batching/common/stats/cpu_reason.h"
#include "batching/common/system/ossl_ptr.h"
#include "batching/common/system/text.h"
#include "batching/schemes/scheme.h"

namespace gpussl::cli {
namespace {

using Bytes = std::vector<uint8_t>;

Bytes Apply(const Loaded& loaded, EVP_PKEY* key, const char* query,
            decltype(EVP_PKEY_sign_init)* init, decltype(EVP_PKEY_sign)* operation, int padding,
            const Bytes& input) {
  const PkeyCtxPtr context(EVP_PKEY_CTX_new_from_pkey(loaded.context(), key, query));
  Bytes output(EVP_PKEY_get_size(key));
  size_t length = output.size();
  if (!context || init(context.get()) != 1 ||
      EVP_PKEY_CTX_set_rsa_padding(context.get(), padding) != 1 ||
      operation(context.get(), output.data(), &length, input.data(), input.size()) != 1) {
    throw std::runtime_error("an RSA operation failed: " + TakeOpenSslErrors());
  }
  output.resize(length);
  return output;
}

constexpr const char* kStock = "provider=default";

bool AgreesWithDefault(const Loaded& loaded, size_t bits) {
  const PkeyPtr key(EVP_PKEY_Q_keygen(loaded.context(), kStock, "RSA", bits));
  Bytes message(32);
  if (!key || RAND_bytes_ex(loaded.context(), message.data(), message.size(), 0) != 1) {
    throw std::runtime_error("cannot generate a key: " + TakeOpenSslErrors());
  }
  const auto sign = [&](const char* query) {
    return Apply(loaded, key.get(), query, EVP_PKEY_sign_init, EVP_PKEY_sign, RSA_PKCS1_PADDING,
                 message);
  };
  const Bytes ciphertext = Apply(loaded, key.get(), kStock, EVP_PKEY_encrypt_init, EVP_PKEY_encrypt,
                                 RSA_PKCS1_OAEP_PADDING, message);
  return sign(nullptr) == sign(kStock) &&
         Apply(loaded, key.get(), nullptr, EVP_PKEY_decrypt_init, EVP_PKEY_decrypt,
               RSA_PKCS1_OAEP_PADDING, ciphertext) == message;
}

bool DefaultVerifies(const Loaded& loaded, const Scheme& scheme) {
  const PkeyPtr key(EVP_PKEY_Q_keygen(loaded.context(), kStock, scheme.type, scheme.curve));
  if (!key) throw std::runtime_error("cannot generate a key: " + TakeOpenSslErrors());
  const Bytes message(32, 1);
  Bytes signature(EVP_PKEY_get_size(key.get()));
  size_t length = signature.size();
  const MdCtxPtr signer(EVP_MD_CTX_new());
  const MdCtxPtr verifier(EVP_MD_CTX_new());
  if (EVP_DigestSignInit_ex(signer.get(), nullptr, nullptr, loaded.context(), nullptr, key.get(),
                            nullptr) != 1 ||
      EVP_DigestSign(signer.get(), signature.data(), &length, message.data(), message.size()) !=
          1 ||
      EVP_DigestVerifyInit_ex(verifier.get(), nullptr, nullptr, loaded.context(), kStock, key.get(),
                              nullptr) != 1) {
    throw std::runtime_error("a signature failed: " + TakeOpenSslErrors());
  }
  return EVP_DigestVerify(verifier.get(), signature.data(), length, message.data(),
                          message.size()) == 1;
}

// What the host's daemon says of its part in a fleet.
struct FleetReport {
  std::string findings;
  bool is_bare_relay = false;  // It has no device, and needs none.
};

// A host with no daemon, or one in no fleet, has nothing to say.
FleetReport AskAboutFleet(const std::string& socket) try {
  const std::string status = FetchStatus(socket, Hello::Purpose::kStatusJson);
  const auto has = [&status](const char* text) { return status.find(text) != std::string::npos; };
  // A daemon of an earlier release would log the second question as an error.
  if (!has(R"("fleet": {)")) return {};
  return {FetchStatus(socket, Hello::Purpose::kFleetFindings),
          has(R"("fleet": {"relay": )") && has(R"("devices": [])")};
} catch (const std::runtime_error&) {
  return {};
}

// CheckDevices returns whether one is ready.
bool CheckDevices(const Loaded& forced, bool required, const FleetReport& fleet,
                  Findings& findings) {
  const std::vector<std::string> devices = forced.Lines("devices");
  const auto is_ready = [](const std::string& line) { return line.starts_with("ready"); };
  const bool any_ready = std::ranges::any_of(devices, is_ready);
  for (const std::string& line : devices) {
    if (is_ready(line)) {
      Findings::Pass("device " + line);
    } else if (line.starts_with("unavailable, embedded") && !required && !any_ready) {
      Findings::Note("no GPU: " + line.substr(line.find(": ") + 2) + ". The CPU answers instead");
    } else if (fleet.is_bare_relay && !required) {
      Findings::Note("no GPU here: the gateways serve references, and the CPU serves key files");
    } else {
      findings.Fail("device " + line);
    }
  }
  for (const std::string& line : forced.Lines("tuning")) {
    (line.starts_with("built-in") ? Findings::Note : Findings::Pass)("tuning: " + line);
  }
  return any_ready;
}

// The counters name only the reasons that have occurred.
std::string ReasonsIn(const Loaded& forced, std::string_view algorithm) {
  std::string counters = forced.Lines("stats").at(0);
  counters.erase(0, counters.find('"' + std::string(algorithm) + '"'));
  const auto* const next = std::ranges::find(kAlgorithmNames, algorithm) + 1;
  if (next != kAlgorithmNames.end()) {
    counters.resize(counters.find('"' + std::string(*next) + '"'));
  }
  std::string reasons;
  for (const auto& [name, meaning] : kCpuReasons) {
    if (counters.find('"' + std::string(name) + '"') == std::string::npos) continue;
    reasons.append(reasons.empty() ? "" : ", and ").append(meaning);
  }
  return reasons;
}

void CheckResults(const std::string& path, bool required, const FleetReport& fleet,
                  Findings& findings) {
  setenv("GPUSSL_OFFLOAD", "always", 1);
  const Loaded forced(path);
  std::optional<bool> on_device;
  for (const Scheme& scheme : Schemes()) {
    if (!scheme.has_kernel() || OpenSSL_version_num() < scheme.least_openssl) continue;
    const std::string name(scheme.title);
    const std::string_view algorithm = kAlgorithmNames[scheme.algorithm];
    const bool decrypts = scheme.input == InputKind::kBlock;
    const uint64_t expected = forced.DeviceOperations(algorithm) + (decrypts ? 2 : 1);
    const bool right =
        decrypts ? AgreesWithDefault(forced, scheme.bits) : DefaultVerifies(forced, scheme);
    if (!on_device) on_device = CheckDevices(forced, required, fleet, findings);
    if (!right) {
      findings.Fail(name + " differs from the default provider; disable gpussl and report this");
    } else if (*on_device && forced.DeviceOperations(algorithm) != expected) {
      findings.Fail(name + " fell back to the CPU, because " + ReasonsIn(forced, algorithm) +
                    ". Look for other work on the GPU with nvidia-smi, and for errors in dmesg");
    } else {
      Findings::Pass(name + (decrypts ? " signs and decrypts" : " signs") + " correctly on the " +
                     (*on_device ? "device" : "CPU"));
    }
  }
}

void NoteWeaknesses(const std::string& path, const Loaded& loaded) {
  const std::string text = ReadConfiguration(path);
  try {
    if (HasOutdatedBlock(text)) {
      Findings::Note(
          "an earlier release wrote gpussl's block, which does not reach stunnel or Node.js; run "
          "gpussl enable to bring it up to date");
    }
  } catch (const std::invalid_argument& error) {
    Findings::Note(std::string("gpussl's block is damaged: ") + error.what());
  }
  if (const auto rival = DescribeRival(Configuration(text), kUsualRoot, loaded)) {
    Findings::Note("gpussl may take the place of " + *rival +
                   "; enable it in a file without that provider");
  }
}

int CheckConfiguration(const std::string& path, bool require_device, const FleetReport& fleet) {
  Findings findings;
  const Loaded loaded(path);
  if (loaded.provider() == nullptr) {
    findings.Fail("gpussl is not loaded: " + WhyNotLoaded(path));
    return findings.exit_status();
  }
  Findings::Pass(path + " loads gpussl, with " + OpenSSL_version(OPENSSL_VERSION));
  for (const std::string& problem : loaded.Lines("problems")) findings.Fail(problem);
  if (findings.failed()) return findings.exit_status();

  const std::vector<std::string> settings = loaded.Lines("settings");
  for (const std::string& problem : MisspeltSettings(path, settings)) findings.Fail(problem);
  const auto has = [&](const char* line) { return std::ranges::count(settings, line) != 0; };
  std::string summary = "settings";
  for (const std::string& line : settings) {
    if (!line.ends_with("= ")) summary.append(&line == settings.data() ? ": " : ", ").append(line);
  }
  Findings::Pass(summary);

  if (!loaded.RoutesToGpussl()) {
    findings.Fail(
        "RSA is not routed to gpussl: set default_properties = "
        "?provider=gpussl,?gpussl.offload=yes "
        "in the section that alg_section names, and leave FIPS off");
    return findings.exit_status();
  }
  Findings::Pass("RSA is routed to gpussl");
  NoteWeaknesses(path, loaded);

  if (!has("offload = never")) {
    CheckResults(path, require_device || has("offload = always") || !has("device = auto"), fleet,
                 findings);
  } else if (require_device) {
    findings.Fail("offload is never; set it to auto to use the device");
  } else {
    Findings::Note("offload is never, so the CPU does all the work and no device was tried");
  }
  return findings.exit_status();
}

int CheckFleet(const FleetReport& fleet) {
  Findings findings;
  ForEachPart(fleet.findings, '\n', [&findings](std::string_view line) {
    const std::string_view text = line.substr(line.find(' ') + 1);
    if (line.starts_with("ok ")) Findings::Pass(text);
    if (line.starts_with("note ")) Findings::Note(text);
    if (line.starts_with("FAIL ")) findings.Fail(text);
  });
  return findings.exit_status();
}

}  // namespace

int Check(Arguments arguments) {
  std::string path = UsualConfiguration();
  std::string socket = DefaultSocket();
  std::optional<uint32_t> pid;
  bool require_device = false;
  const auto set_pid = [&](const std::string& text) {
    pid = ParseNumber(text);
    if (!pid || *pid == 0 || *pid > INT_MAX) throw std::invalid_argument("give a process's number");
  };
  ParseOptions(arguments, {{"config", [&](const std::string& file) { path = file; }},
                           {"require-device", &require_device},
                           {"pid", set_pid},
                           {"socket", [&](const std::string& file) { socket = file; }}});
  if (pid) return CheckProcess(static_cast<pid_t>(*pid), socket, require_device);
  const FleetReport fleet = AskAboutFleet(socket);
  const int status = CheckConfiguration(path, require_device, fleet);
  return std::max(status, CheckFleet(fleet));
}

}  // namespace gpussl::cli
