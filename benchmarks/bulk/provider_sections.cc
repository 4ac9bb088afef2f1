// Sections that use the provider. The calls are those of `openssl speed`: an update of a running
// cipher, and a whole MAC under a key that stays.
#include <openssl/core_names.h>

#include <atomic>
#include <cstdio>
#include <deque>

#include "benchmarks/bulk/sections.h"
#include "tests/support/callers.h"
#include "tests/support/streams.h"

namespace gpussl::test {
namespace {

enum class Work : uint8_t { kEncrypt, kDecrypt, kSha1, kSha256 };
constexpr const char* kNames[] = {"CBC encrypt", "CBC decrypt", "HMAC-SHA1", "HMAC-SHA256"};

class alignas(128) Caller {
 public:
  Caller(const Context& context, Work work, uint8_t* data, size_t size) : data_(data), size_(size) {
    const Bytes key = RandomBytes(16);
    if (work <= Work::kDecrypt) {
      cipher_.reset(EVP_CIPHER_CTX_new());
      ok_ = EVP_CipherInit_ex2(cipher_.get(), FetchAes(context, 16, "CBC").get(), key.data(),
                               key.data(), work == Work::kEncrypt ? 1 : 0, nullptr) == 1 &&
            EVP_CIPHER_CTX_set_padding(cipher_.get(), 0) == 1;
      return;
    }
    std::string digest = work == Work::kSha1 ? "SHA1" : "SHA256";
    const OSSL_PARAM params[] = {
        OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, digest.data(), digest.size()),
        OSSL_PARAM_END};
    mac_.reset(EVP_MAC_CTX_new(MacPtr(EVP_MAC_fetch(context.get(), "HMAC", nullptr)).get()));
    ok_ = EVP_MAC_init(mac_.get(), key.data(), key.size(), params) == 1;
  }

  void Call(size_t times) {
    bool ok = ok_;
    uint8_t mac[32];
    int written = 0;
    for (; times != 0 && ok; --times) {
      ok = cipher_ ? EVP_CipherUpdate(cipher_.get(), data_, &written, data_,
                                      static_cast<int>(size_)) == 1
                   : EVP_MAC_init(mac_.get(), nullptr, 0, nullptr) == 1 &&
                         EVP_MAC_update(mac_.get(), data_, size_) == 1 &&
                         EVP_MAC_final(mac_.get(), mac, nullptr, sizeof(mac)) == 1;
    }
    ok_ = ok;
  }
  [[nodiscard]] bool ok() const { return ok_; }

 private:
  uint8_t* const data_;
  const size_t size_;
  CipherCtxPtr cipher_;
  MacCtxPtr mac_;
  bool ok_ = false;
};

// Rate returns GB/s in a window after a warm-up.
double Rate(const Context& context, Work work, size_t size, Callers callers, Duration warm_up,
            Duration window) {
  constexpr size_t kApart = 512;  // Keeps callers off each other's cache lines.
  static Bytes memory;
  memory.resize(std::max(memory.size(), callers.count() * (size + kApart)));
  std::vector<std::optional<Caller>> all(callers.count());
  const size_t times =
      callers.jobs_per_thread != 0 ? 1 : std::max<size_t>(1, (64 << 10) / (size + 64));
  std::atomic<Time> opens = Time();
  std::atomic<uint64_t> done = 0;
  RunCallers(callers, [&](int i) {
    if (!all[i]) all[i].emplace(context, work, &memory[i * (size + kApart)], size);
    if (Time unset; opens.load() == unset) {
      opens.compare_exchange_strong(unset, Clock::now() + warm_up);
    }
    all[i]->Call(times);
    const Duration since = Clock::now() - opens.load();
    if (since >= 0ns && since < window) done += times * size;
    return since < window;
  });
  for (const auto& caller : all) Require(caller->ok(), "a call under load");
  return static_cast<double>(done) / static_cast<double>(window.count());
}

}  // namespace

void ProviderSection(const Bench& bench) {
  Heading(
      "offload=auto against the default provider, blocking threads; medians of interleaved rounds",
      {"Operation", "Bytes", "Callers", "default GB/s", "auto / default", "default / default"});
  for (const Work work : {Work::kEncrypt, Work::kDecrypt, Work::kSha1, Work::kSha256}) {
    for (const size_t size : {16, 256, 1024, 16 << 10, 1 << 20}) {
      for (const int callers : {1, 16, 512}) {
        if (work == Work::kSha256 && (size > 256 || callers > 16)) continue;
        const auto rate = [&](const Context& context) {
          const Duration window = bench.Scaled(callers > 16 || size > 100'000 ? 40ms : 10ms);
          return Rate(context, work, size, {callers}, window / 4, window);
        };
        std::vector<double> stock;
        std::vector<double> ratios;
        std::vector<double> noise;
        for (int round = 0; round < (callers > 16 ? 5 : 9); ++round) {
          const double ours = rate(bench.automatic);
          stock.push_back(rate(bench.stock));
          ratios.push_back(ours / stock.back());
          noise.push_back(rate(bench.control) / stock.back());
        }
        std::printf("| %s | %zu | %d | %.2f | %.2f | %.2f |\n", kNames[static_cast<int>(work)],
                    size, callers, Median(stock), Median(ratios), Median(noise));
      }
    }
  }
}

void JobsSection(const Bench& bench) {
  Heading("GB/s of one thread with ASYNC jobs, 16 KiB an update",
          {"Operation", "Jobs", "default", "always", "auto", "auto / default",
           "On the device under auto"});
  for (const Work work : {Work::kEncrypt, Work::kSha1}) {
    const std::string algorithm = work == Work::kEncrypt ? "aes" : "hmac";
    for (const int jobs : {1, 64, 512}) {
      const auto rate = [&](const Context& context, Duration window) {
        return Rate(context, work, 16 << 10, {1, jobs}, 100ms, bench.Scaled(window));
      };
      const double always = rate(bench.always, 200ms);
      const double stock = rate(bench.stock, 200ms);
      const Split before = bench.automatic.counts(algorithm);
      const double automatic = rate(bench.automatic, 500ms);
      const Split used = bench.automatic.counts(algorithm) - before;
      std::printf(
          "| %s | %d | %.2f | %.2f | %.2f | %.2f | %.0f%% |\n", kNames[static_cast<int>(work)],
          jobs, stock, always, automatic, automatic / stock,
          100.0 * static_cast<double>(used.device) / static_cast<double>(used.device + used.cpu));
    }
  }
}

}  // namespace gpussl::test
