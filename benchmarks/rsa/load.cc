#include "benchmarks/rsa/load.h"

#include <openssl/rsa.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <thread>

namespace gpussl::test {
namespace {

using Seconds = std::chrono::duration<double>;

Duration ProcessCpuTime() {
  timespec now = {};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + Duration(now.tv_nsec);
}

PkeyCtxPtr Prepare(const Subject& subject, EVP_PKEY* key, decltype(EVP_PKEY_sign_init)* init,
                   Operation operation) {
  PkeyCtxPtr context(EVP_PKEY_CTX_new_from_pkey(subject.context.get(), key, nullptr));
  const int padding = operation == Operation::kOaep ? RSA_PKCS1_OAEP_PADDING : RSA_PKCS1_PADDING;
  Require(context && init(context.get()) == 1 &&
              EVP_PKEY_CTX_set_rsa_padding(context.get(), padding) == 1 &&
              (operation != Operation::kSign ||
               EVP_PKEY_CTX_set_signature_md(context.get(), EVP_sha256()) == 1),
          "preparing an operation");
  return context;
}

class alignas(64) Caller {
 public:
  Caller(const Subject& subject, EVP_PKEY* key, Operation operation)
      : signs_(operation == Operation::kSign),
        own_(Prepare(subject, key, signs_ ? EVP_PKEY_sign_init : EVP_PKEY_decrypt_init, operation)),
        peer_(Prepare(subject, key, signs_ ? EVP_PKEY_verify_init : EVP_PKEY_encrypt_init,
                      operation)),
        message_(RandomBytes(32)),
        input_(message_),
        output_(EVP_PKEY_get_size(key)) {
    if (signs_) return;
    input_.resize(length_ = output_.size());
    Require(EVP_PKEY_encrypt(peer_.get(), input_.data(), &length_, message_.data(), 32) == 1,
            "encrypting");
  }

  // Call records an operation that ends inside the window.
  void Call(Time from, Time until) {
    const Time start = Clock::now();
    length_ = output_.size();
    failed_ |= (signs_ ? EVP_PKEY_sign : EVP_PKEY_decrypt)(own_.get(), output_.data(), &length_,
                                                           input_.data(), input_.size()) != 1;
    last_end_ = Clock::now();
    if (last_end_ >= from && last_end_ < until) latencies_.push_back(last_end_ - start);
  }

  [[nodiscard]] bool LastWasRight() const {
    if (failed_) return false;
    if (!signs_) return std::ranges::equal(std::span(output_).first(length_), message_);
    return EVP_PKEY_verify(peer_.get(), output_.data(), length_, message_.data(), 32) == 1;
  }
  [[nodiscard]] Time last_end() const { return last_end_; }
  [[nodiscard]] const std::vector<Duration>& latencies() const { return latencies_; }

 private:
  const bool signs_;
  const PkeyCtxPtr own_, peer_;
  const Bytes message_;
  Bytes input_, output_;
  size_t length_ = 0;
  bool failed_ = false;
  Time last_end_;
  std::vector<Duration> latencies_;
};

}  // namespace

const char* NameOf(Operation operation) {
  constexpr const char* kNames[] = {"sign", "OAEP", "PKCS#1 decrypt"};
  return kNames[static_cast<int>(operation)];
}

Subject::Subject(const Context& where, std::span<const RawKey> raw_keys) : context(where) {
  for (const RawKey& key : raw_keys) keys.push_back(key.Import(context.get()));
}

Measurement Measure(const Subject& subject, Operation operation, Callers callers, Duration warm_up,
                    Duration window) {
  std::deque<Caller> all;
  for (int i = 0; i < callers.count(); ++i) {
    all.emplace_back(subject, subject.keys[i % subject.keys.size()].get(), operation);
  }
  // The callers keep the window themselves: under load, no other thread runs on time.
  std::atomic<Time> opens = Time();
  const Split counts_before = subject.context.counts();
  std::atomic<Duration> cpu_at_open = 0ns;
  std::atomic<Duration> cpu_at_close = 0ns;
  const auto note_once = [](std::atomic<Duration>& mark) {
    if (Duration unset = 0ns; mark.load() == unset) {
      mark.compare_exchange_strong(unset, ProcessCpuTime());
    }
  };
  RunCallers(callers, [&](int i) {
    if (Time unset; opens.load() == unset)
      opens.compare_exchange_strong(unset, Clock::now() + warm_up);
    const Time from = opens;
    all[i].Call(from, from + window);
    if (all[i].last_end() >= from) note_once(cpu_at_open);
    if (all[i].last_end() < from + window) return true;
    note_once(cpu_at_close);
    return false;
  });

  std::vector<double> latencies;
  for (const Caller& caller : all) {
    Require(caller.LastWasRight(), "an operation under load");
    for (const Duration latency : caller.latencies()) latencies.push_back(Seconds(latency).count());
  }
  const auto done = static_cast<double>(latencies.size());
  const Split counts = subject.context.counts() - counts_before;
  return {.rate = done / Seconds(window).count(),
          .median_ms = 1e3 * Median(std::move(latencies)),
          .cpu_us = 1e6 * Seconds(cpu_at_close.load() - cpu_at_open.load()).count() / done,
          .device_share = static_cast<double>(counts.device) /
                          static_cast<double>(std::max<uint64_t>(counts.device + counts.cpu, 1))};
}

}  // namespace gpussl::test
