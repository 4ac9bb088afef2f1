// The PKCS#11 module, beside the provider with the same held key and beside SoftHSM.
//
// SOFTHSM_MODULE names SoftHSM's library, if it is not where Debian puts it.
#include <atomic>
#include <cstdio>
#include <latch>
#include <thread>

#include "batching/common/system/cores.h"
#include "batching/schemes/ecdsa/ecdsa.h"
#include "benchmarks/bench.h"
#include "tests/support/key_holder.h"
#include "tests/support/key_kinds.h"
#include "tests/support/pkcs11_module.h"

namespace gpussl::test {
namespace {

struct Kind {
  const char* label;
  const char* title;
  CK_MECHANISM_TYPE mechanism;
  size_t digest_bytes;
};
constexpr Kind kRsaKind = {"rsa", "RSA-2048", CKM_RSA_PKCS, 51};  // SHA-256's DigestInfo.
constexpr Kind kEcKind = {"ec", "P-384", CKM_ECDSA, 48};
constexpr const Kind* kKinds[] = {&kRsaKind, &kEcKind};

const Party& CopyOf(const Kind& kind) {
  static const Context stock = Context::Stock();
  static const Party rsa(stock, RawKey::OfSize(2048)), ec(stock, NewKey(stock, "P_384"));
  return &kind == &kRsaKind ? rsa : ec;
}

// An initialised module, whose token is in its first slot.
struct Token {
  explicit Token(const std::string& path) : module(path) {
    CK_C_INITIALIZE_ARGS arguments = {.flags = CKF_OS_LOCKING_OK};
    RequireOk(module->C_Initialize(&arguments), "C_Initialize");
  }
  ~Token() { module->C_Finalize(nullptr); }

  const Pkcs11Module module;
  std::optional<clockid_t> daemons_clock;  // Of its CPU time.
};

// One thread's session.
class Signer {
 public:
  Signer(const Token& token, const Kind& kind)
      : module_(token.module),
        kind_(kind),
        session_(module_.Open()),
        key_(module_.Find(session_, kind.label)),
        digest_(RandomBytes(kind.digest_bytes)) {}
  Signer(const Signer&) = delete;
  Signer& operator=(const Signer&) = delete;
  ~Signer() { module_->C_CloseSession(session_); }

  void Sign() {
    CK_MECHANISM mechanism = {kind_.mechanism};
    length_ = signature_.size();
    has_failed_ |= module_->C_SignInit(session_, &mechanism, key_) != CKR_OK ||
                   module_->C_Sign(session_, digest_.data(), digest_.size(), signature_.data(),
                                   &length_) != CKR_OK;
  }

  // Check throws if any call has failed, or the last signature is wrong.
  void Check() const {
    Require(!has_failed_, "signing");
    Bytes signature(signature_.data(), signature_.data() + length_);
    if (&kind_ == &kEcKind) {
      Bytes der(LongestEcdsaDer(length_));
      der.resize(EcdsaToDer(signature, der));
      signature = der;
    }
    Require(CopyOf(kind_).Verifies(digest_, signature), "verifying");
  }

 private:
  const Pkcs11Module& module_;
  const Kind& kind_;
  const CK_SESSION_HANDLE session_;
  const CK_OBJECT_HANDLE key_;
  Bytes digest_, signature_ = Bytes(256);
  CK_ULONG length_ = 0;
  bool has_failed_ = false;
};

// A daemon that holds both keys, and the module connected to it.
struct Ours {
  explicit Ours(const std::string& device, const char* offload = "auto") : daemon(device) {
    for (const Kind* kind : kKinds) {
      references[kind] = daemon.Add(kind->label, CopyOf(*kind).key.get());
    }
    daemon.Start();
    daemon.process().ReadUntil("using");
    setenv("GPUSSL_SOCKET", daemon.socket().c_str(), 1);
    setenv("GPUSSL_OFFLOAD", offload, 1);
    token.emplace(BuildDirectory() / "gpussl-pkcs11.so");
    clock_getcpuclockid(daemon.process().pid(), &token->daemons_clock.emplace());
    for (const char* name : {"GPUSSL_SOCKET", "GPUSSL_OFFLOAD"}) unsetenv(name);
  }

  KeyHolder daemon;
  std::map<const Kind*, std::string> references;
  std::optional<Token> token;
};

// SoftHSM with the same keys, as private objects of a new token.
class SoftHsm {
 public:
  SoftHsm() {
    const std::string settings = "directories.tokendir = " + files_ / "" + "\nlog.level = ERROR\n";
    setenv("SOFTHSM2_CONF", files_.Write("conf", settings).c_str(), 1);
    const char* const path = std::getenv("SOFTHSM_MODULE");
    const Pkcs11Module& module =
        token_.emplace(path != nullptr ? path : "/usr/lib/softhsm/libsofthsm2.so").module;
    CK_BYTE pin[] = "1234";
    Bytes label(32, 'b');
    CK_ULONG slots = 0;
    RequireOk(module->C_GetSlotList(CK_TRUE, nullptr, &slots), "C_GetSlotList");
    RequireOk(module->C_InitToken(0, pin, 4, label.data()), "C_InitToken");
    session_ = module.Open(0, CKF_RW_SESSION);
    RequireOk(module->C_Login(session_, CKU_SO, pin, 4), "C_Login");
    RequireOk(module->C_InitPIN(session_, pin, 4), "C_InitPIN");
    RequireOk(module->C_Logout(session_), "C_Logout");
    RequireOk(module->C_Login(session_, CKU_USER, pin, 4), "C_Login");
    Import(kRsaKind, CKK_RSA,
           {{CKA_MODULUS, Number(kRsaKind, "n")},
            {CKA_PUBLIC_EXPONENT, Number(kRsaKind, "e")},
            {CKA_PRIVATE_EXPONENT, Number(kRsaKind, "d")},
            {CKA_PRIME_1, Number(kRsaKind, "rsa-factor1")},
            {CKA_PRIME_2, Number(kRsaKind, "rsa-factor2")},
            {CKA_EXPONENT_1, Number(kRsaKind, "rsa-exponent1")},
            {CKA_EXPONENT_2, Number(kRsaKind, "rsa-exponent2")},
            {CKA_COEFFICIENT, Number(kRsaKind, "rsa-coefficient1")}});
    const Bytes p384 = {6, 5, 0x2b, 0x81, 4, 0, 0x22};
    Import(kEcKind, CKK_EC, {{CKA_EC_PARAMS, p384}, {CKA_VALUE, Number(kEcKind, "priv")}});
  }

  [[nodiscard]] const Token& token() const { return *token_; }

 private:
  static Bytes Number(const Kind& kind, const char* name) {
    BIGNUM* number = nullptr;
    Require(EVP_PKEY_get_bn_param(CopyOf(kind).key.get(), name, &number) == 1, name);
    return ToBytes(BignumPtr(number).get(), BN_num_bytes(number));
  }

  void Import(const Kind& kind, CK_KEY_TYPE type, std::map<CK_ATTRIBUTE_TYPE, Bytes> numbers) {
    CK_OBJECT_CLASS object_class = CKO_PRIVATE_KEY;
    CK_BBOOL yes = CK_TRUE;
    std::string label = kind.label;
    std::vector<CK_ATTRIBUTE> all = {AttributeAt(CKA_CLASS, object_class),
                                     AttributeAt(CKA_KEY_TYPE, type),
                                     AttributeAt(CKA_TOKEN, yes),
                                     AttributeAt(CKA_SIGN, yes),
                                     {CKA_LABEL, label.data(), label.size()}};
    for (auto& [name, bytes] : numbers) all.push_back({name, bytes.data(), bytes.size()});
    CK_OBJECT_HANDLE key = 0;
    RequireOk(token_->module->C_CreateObject(session_, all.data(), all.size(), &key),
              "C_CreateObject");
  }

  const TemporaryDirectory files_;
  std::optional<Token> token_;
  CK_SESSION_HANDLE session_ = 0;
};

struct Load {
  double rate;
  double cpu_us;  // For each signature, with the daemon's.
};

Load Measure(const Token& token, const Kind& kind, int threads, Duration warm_up, Duration window) {
  struct alignas(64) Worker {
    std::optional<Signer> signer;
    std::atomic<uint64_t> done = 0;
  };
  std::vector<Worker> workers(threads);
  for (Worker& each : workers) each.signer.emplace(token, kind);
  const auto total = [&workers] {
    uint64_t sum = 0;
    for (const Worker& each : workers) sum += each.done;
    return static_cast<double>(sum);
  };
  std::latch start(threads);
  std::atomic<bool> is_over = false;
  std::vector<std::jthread> running;
  running.reserve(threads);
  for (Worker& each : workers) {
    running.emplace_back([&] {
      start.arrive_and_wait();
      do {
        each.signer->Sign();
        each.done.fetch_add(1, std::memory_order_relaxed);
      } while (!is_over);
    });
  }
  const auto cpu_time = [&token] {
    return ProcessCpuTime() + (token.daemons_clock ? ReadClock(*token.daemons_clock) : 0s);
  };
  std::this_thread::sleep_for(warm_up);
  const Time from = Clock::now();
  const Duration cpu_before = cpu_time();
  const double before = total();
  std::this_thread::sleep_for(window);
  const double done = total() - before;
  const std::chrono::duration<double, std::micro> cpu = cpu_time() - cpu_before;
  const Load load = {done / SecondsSince(from), cpu.count() / done};
  is_over = true;
  running.clear();
  for (const Worker& each : workers) each.signer->Check();
  return load;
}

void AgainstSoftHsm(const Bench& bench, const std::string& device,
                    std::initializer_list<int> thread_counts) {
  Heading("Signatures a second, with " + std::string(device == kNoGpu ? "no GPU" : "the device") +
              "; medians of seven interleaved rounds",
          {"Key", "Threads", "gpussl", "SoftHSM", "Ratio", "Control", "CPU us, each", "On device"});
  const Ours ours(device);
  const SoftHsm theirs;
  for (const Kind* kind : kKinds) {
    // The daemon starts a family of kernels when it is first busy with it.
    if (device != kNoGpu) Measure(*ours.token, *kind, 256, 1s, 0s);
    for (const int threads : thread_counts) {
      const Split before = {ours.daemon.Held("device"), ours.daemon.Held("cpu")};
      std::vector<double> columns[6];
      const auto measure = [&](const Token& token) {
        return Measure(token, *kind, threads, 100ms, bench.Scaled(300ms));
      };
      for (int round = 0; round < 7; ++round) {
        const Load own = measure(*ours.token);
        const Load other = measure(theirs.token());
        const double control = measure(theirs.token()).rate / other.rate;
        const double cells[] = {own.rate, other.rate, own.rate / other.rate,
                                control,  own.cpu_us, other.cpu_us};
        for (size_t i = 0; i < std::size(cells); ++i) columns[i].push_back(cells[i]);
      }
      const Split after = {ours.daemon.Held("device"), ours.daemon.Held("cpu")};
      std::printf("| %s | %d | %.0f | %.0f | %.2f | %.2f | %.0f, %.0f | %.0f%% |\n", kind->title,
                  threads, Median(columns[0]), Median(columns[1]), Median(columns[2]),
                  Median(columns[3]), Median(columns[4]), Median(columns[5]),
                  100 * DeviceShare(after - before));
    }
  }
}

// Each signs twice in its turn and the second is timed, so that neither finds the daemon colder.
void OneCall(const Bench& bench, const Ours& ours, const Kind& kind, const char* offload) {
  const Context context = Context::With({{"socket", ours.daemon.socket()}, {"offload", offload}});
  const PkeyPtr key = LoadKeyFile(context, ours.references.at(&kind));
  const PkeyCtxPtr evp(EVP_PKEY_CTX_new_from_pkey(context.get(), key.get(), nullptr));
  Require(evp && EVP_PKEY_sign_init(evp.get()) == 1, "using the reference");
  const Bytes digest = RandomBytes(kind.digest_bytes);
  Bytes signature(256);
  Signer signer(*ours.token, kind);
  const auto by_provider = [&] {
    size_t size = signature.size();
    Require(EVP_PKEY_sign(evp.get(), signature.data(), &size, digest.data(), digest.size()) == 1,
            "signing");
  };
  const auto micros = [](const auto& sign) {
    sign();
    const Time start = Clock::now();
    sign();
    return 1e6 * SecondsSince(start);
  };
  std::vector<double> provider, added, control;
  const uint64_t on_device = ours.daemon.Held("device");
  for (int round = 0; round < bench.Scaled(150ns).count() + 1; ++round) {
    provider.push_back(micros(by_provider));
    added.push_back(micros([&signer] { signer.Sign(); }) - provider.back());
    control.push_back(micros(by_provider) - provider.back());
  }
  signer.Check();
  std::printf("| %s | %s | %.1f | %.1f | %.1f | %.0f%% |\n", kind.title, offload, Median(provider),
              Median(added), Median(control),
              100.0 * static_cast<double>(ours.daemon.Held("device") - on_device) /
                  static_cast<double>(6 * provider.size()));
}

void LatencySection(const Bench& bench) {
  Heading("Microseconds that C_SignInit and C_Sign add to the provider's call; medians",
          {"Key", "Offload", "Provider", "Added", "Provider again", "On device"});
  for (const char* offload : {"never", "always"}) {
    const Ours ours(bench.device, offload);
    for (const Kind* kind : kKinds) OneCall(bench, ours, *kind, offload);
  }
}

void RateSection(const Bench& bench) { AgainstSoftHsm(bench, bench.device, {256}); }
void CpuSection(const Bench& bench) {
  AgainstSoftHsm(bench, kNoGpu, {1, CountProcessCores(), 256});
}

}  // namespace
}  // namespace gpussl::test

int main(int argc, char** argv) {
  namespace test = gpussl::test;
  constexpr test::Section kSections[] = {
      {"latency", test::LatencySection}, {"rate", test::RateSection}, {"cpu", test::CpuSection}};
  return test::RunSections(argc, argv, kSections);
}
