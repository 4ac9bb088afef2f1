#include "benchmarks/rsa/load.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <thread>

#include "benchmarks/rsa/caller.h"

namespace gpussl::test {
namespace {

constexpr int kApart = 16;  // Numbers in a cache line.

using Seconds = std::chrono::duration<double>;

Duration ProcessCpuTime() {
  timespec now = {};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + Duration(now.tv_nsec);
}

Split CountsOf(const Subject& subject) {
  const EVP_PKEY* const key = subject.keys.at(0).get();
  if (EVP_PKEY_is_a(key, "RSA") == 1) return subject.context.counts("rsa");
  return subject.context.counts(EVP_PKEY_is_a(key, "EC") == 1 ? "ecdsa" : "mldsa");
}

}  // namespace

const char* NameOf(Operation operation) {
  constexpr const char* kNames[] = {"sign", "OAEP", "PKCS#1 decrypt"};
  return kNames[static_cast<int>(operation)];
}

Subject::Subject(const Context& where, std::span<const RawKey> raw_keys) : context(where) {
  for (const RawKey& key : raw_keys) keys.push_back(key.Import(context.get()));
}

Measurement Measure(const Subject& subject, Operation operation, Callers callers, Duration warm_up,
                    Duration window, bool in_turn) {
  std::deque<Caller> all;
  const int turns = in_turn ? static_cast<int>(subject.keys.size() - 1) / callers.count() + 1 : 1;
  for (int i = 0; i < turns * callers.count(); ++i) {
    all.emplace_back(subject, subject.keys[i % subject.keys.size()].get(), operation);
  }
  std::vector<int> next_turn(callers.count() * kApart);
  if (in_turn) {
    RunCallers({16}, [&](int thread) {
      for (size_t i = thread; i < all.size(); i += 16) all[i].Call(Time(), Time(), Time());
      return false;
    });
  }
  // The callers keep the window themselves: under load, no other thread runs on time.
  std::atomic<Time> opens = Time();
  const Split counts_before = CountsOf(subject);
  std::atomic<Duration> cpu_at_open = 0ns;
  std::atomic<Duration> cpu_at_close = 0ns;
  const auto note_once = [](std::atomic<Duration>& mark) {
    if (Duration unset = 0ns; mark.load() == unset) {
      mark.compare_exchange_strong(unset, ProcessCpuTime());
    }
  };
  RunCallers(callers, [&](int caller) {
    const int i = caller * turns + (in_turn ? next_turn[caller * kApart]++ % turns : 0);
    if (Time unset; opens.load() == unset) {
      opens.compare_exchange_strong(unset, Clock::now() + warm_up);
    }
    const Time from = opens;
    all[i].Call(Clock::now(), from, from + window);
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
  const Split counts = CountsOf(subject) - counts_before;
  return {.rate = done / Seconds(window).count(),
          .median_ms = 1e3 * Median(std::move(latencies)),
          .cpu_us = 1e6 * Seconds(cpu_at_close.load() - cpu_at_open.load()).count() / done,
          .device_share = DeviceShare(counts)};
}

}  // namespace gpussl::test
