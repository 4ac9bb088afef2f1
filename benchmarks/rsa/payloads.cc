// Sections that use the batch API, from ordinary host memory to ordinary host memory.
#include <cmath>
#include <cstdio>
#include <deque>
#include <utility>

#include "batching/commands/cli/measure.h"
#include "batching/common/devices/choices.h"
#include "batching/common/devices/open.h"
#include "batching/common/system/cores.h"
#include "benchmarks/nvml.h"
#include "benchmarks/peak_memory.h"
#include "benchmarks/rsa/crypto_mb.h"
#include "benchmarks/rsa/sections.h"
#include "cuda/device/device.h"
#include "tests/support/batch.h"
#include "tests/support/evp.h"

namespace gpussl::test {
namespace {

// A payload of one operation. Its inputs repeat, and each has an output of its own. Signatures may
// take several keys in turn.
class RsaPayload {
 public:
  RsaPayload(const Bench& bench, gpussl_engine* engine, int bits, Operation operation, size_t count,
             size_t keys = 1)
      : engine_(engine), operation_(operation), results_(count) {
    std::vector<uint32_t> handles;
    const auto add = [&](const RawKey& key) {
      const Party& party = parties_.emplace_back(bench.stock, key);
      Check(gpussl_rsa_import(engine, party.key.get(), &handles.emplace_back()));
    };
    add(RawKey::OfSize(bits));
    if (keys > 1) std::ranges::for_each(RawKey::Many(bits, keys - 1), add);
    const bool signs = operation == Operation::kSign;
    const bool oaep = operation == Operation::kOaep;
    const Bytes one =
        signs ? message_
              : parties_[0].Encrypt(message_, {{"pad-mode", oaep ? "oaep" : "pkcs1"}}).output;
    gpussl_message message = {
        .input_length = one.size(),
        .operation = static_cast<uint8_t>(signs ? GPUSSL_RSA_SIGN : GPUSSL_RSA_DECRYPT),
        .padding = static_cast<uint8_t>(oaep ? GPUSSL_PADDING_OAEP : GPUSSL_PADDING_PKCS1),
        .digest = static_cast<uint8_t>(signs ? GPUSSL_DIGEST_SHA256 : GPUSSL_DIGEST_SHA1)};
    input_.reserve(count * one.size());
    messages_.reserve(count);
    for (size_t i = 0; i < count; ++i) {
      message.input_offset = input_.size();
      message.output_offset = i * bits / 8;
      message.rsa_key = handles[i % keys];
      messages_.push_back(message);
      input_.insert(input_.end(), one.begin(), one.end());
    }
    output_.resize(count * bits / 8);
  }

  // Seconds times the first `count` messages, and checks the last.
  double Seconds(size_t count) {
    const gpussl_payload payload = {input_.data(),    input_.size(),   output_.data(),
                                    output_.size(),   nullptr,         0,
                                    messages_.data(), results_.data(), count};
    const Time start = Clock::now();
    gpussl_job* job = nullptr;
    Check(gpussl_submit(engine_, &payload, &job, nullptr));
    Check(gpussl_wait(job));
    const double seconds = SecondsSince(start);
    const uint8_t* const last = &output_[messages_[count - 1].output_offset];
    const Bytes got(last, last + results_[count - 1].length);
    const Party& party = parties_[(count - 1) % parties_.size()];
    Require(operation_ == Operation::kSign ? party.Verifies(message_, got, {{"digest", "SHA256"}})
                                           : got == message_,
            "checking an output");
    return seconds;
  }
  // MedianSeconds takes more rounds of a short payload, which the host's noise affects more.
  double MedianSeconds(size_t count) {
    std::vector<double> times(count < 1000 ? 11 : 3);
    for (double& seconds : times) seconds = Seconds(count);
    return Median(times);
  }
  double MedianRatio(size_t count, size_t other) {
    std::vector<double> ratios(count < 1000 ? 41 : 7);
    for (double& ratio : ratios) {
      const double seconds = Seconds(count);
      ratio = seconds / Seconds(other);
    }
    return Median(ratios);
  }
  double Rate() { return static_cast<double>(messages_.size()) / Seconds(messages_.size()); }

 private:
  gpussl_engine* const engine_;
  std::deque<Party> parties_;
  const Operation operation_;
  const Bytes message_ = RandomBytes(32);
  Bytes input_, output_;
  std::vector<gpussl_message> messages_;
  std::vector<gpussl_result> results_;
};

EnginePtr EngineWith(const Bench& bench, const std::string& offload) {
  return OpenEngine({{"device", bench.device}, {"offload", offload}, {"pool_mib", "1"}});
}

// CountFor is about a quarter of a second's worth on a GPU.
size_t CountFor(const Bench& bench, int bits) {
  constexpr double kCounts[] = {1.5e6, 5e5, 2e5, 1e5};
  return std::max<size_t>(1, static_cast<size_t>(kCounts[bits / 1024 - 1] * bench.scale));
}

void KeyRows(const Bench& bench, const std::string& what,
             std::initializer_list<std::pair<int, int>> bits_and_keys) {
  Heading("Signatures a second with " + what + " taken in turn; the first payload also loads them",
          {"Bits", "Keys", "Per second", "First payload, per second"});
  for (const auto& [bits, keys] : bits_and_keys) {
    const EnginePtr gpu = EngineWith(bench, "always");
    RsaPayload payload(bench, gpu.get(), bits, Operation::kSign, CountFor(bench, bits), keys);
    payload.Seconds(1);
    const double first = payload.Rate();
    std::printf("| %d | %d | %.0f | %.0f |\n", bits, keys,
                Median({payload.Rate(), payload.Rate(), payload.Rate()}), first);
    Require(SplitOf(StatsOf(gpu.get())).cpu == 0, "keeping to the device");
  }
}

}  // namespace

void BatchSection(const Bench& bench) {
  const EnginePtr gpu = EngineWith(bench, "always");
  const EnginePtr both = EngineWith(bench, "auto");
  const EnginePtr cpu = EngineWith(bench, "never");
  Heading(
      "Operations a second through the batch API; medians of interleaved rounds",
      {"Bits", "Operation", "CPU alone", "GPU alone", "GPU and CPU", "Both / GPU", "GPU / GPU"});
  for (const int bits : {1024, 2048, 3072, 4096}) {
    for (const Operation operation : kOperations) {
      if (operation != Operation::kSign && bits != 2048) continue;
      RsaPayload alone(bench, gpu.get(), bits, operation, CountFor(bench, bits));
      RsaPayload together(bench, both.get(), bits, operation, CountFor(bench, bits));
      std::vector<double> rates;
      std::vector<double> sums;
      std::vector<double> ratios;
      std::vector<double> noise;
      for (int round = 0; round < 5; ++round) {
        sums.push_back(together.Rate());
        rates.push_back(alone.Rate());
        ratios.push_back(sums.back() / rates.back());
        noise.push_back(alone.Rate() / rates.back());
      }
      RsaPayload without(bench, cpu.get(), bits, operation, CountFor(bench, bits) / 50 + 1);
      without.Rate();
      std::printf("| %d | %s | %.0f | %.0f | %.0f | %.2f | %.2f |\n", bits, NameOf(operation),
                  without.Rate(), Median(rates), Median(sums), Median(ratios), Median(noise));
    }
  }
  Require(SplitOf(StatsOf(gpu.get())).cpu == 0, "keeping to the device");
}

void PeersSection(const Bench& bench) {
  // Published or separately measured, and not run here: CGBN's bare exponentiations on an H200,
  // and SSLShader's whole operations on a GTX 580.
  constexpr const char* kStated[] = {"6800000 | 92000", "1260000 | 12000", "396000 |", "169000 |"};
  const EnginePtr gpu = EngineWith(bench, "always");
  const std::string address = PciAddressOf(ParseDevices(bench.device).at(0));
  const Duration window = std::max<Duration>(bench.Scaled(250ms), 100ms);
  const auto cell = [](std::optional<double> value) {
    value ? std::printf(" %.0f |", *value) : std::printf(" |");
  };
  Heading("Signatures a second beside the peers, and for each joule that the GPU takes",
          {"Bits", "gpussl", "GPU watts", "Per joule", "OpenSSL, 1 core", "OpenSSL, all cores",
           "crypto_mb, all cores", "CGBN (stated)", "SSLShader (stated)"});
  for (const int bits : {1024, 2048, 3072, 4096}) {
    const size_t count = 2 * CountFor(bench, bits);
    RsaPayload payload(bench, gpu.get(), bits, Operation::kSign, count);
    payload.Rate();
    const std::optional<double> before = JoulesSoFar(address);
    const Time start = Clock::now();
    double done = 0;
    for (; SecondsSince(start) < 2 * bench.scale; done += static_cast<double>(count))
      payload.Rate();
    const double seconds = SecondsSince(start);
    const double joules = JoulesSoFar(address).value_or(0) - before.value_or(0);

    std::printf("| %d | %.0f |", bits, done / seconds);
    cell(joules > 0 ? std::optional(joules / seconds) : std::nullopt);
    cell(joules > 0 ? std::optional(done / joules) : std::nullopt);
    const Subject stock(bench.stock, {&RawKey::OfSize(bits), 1});
    for (const int threads : {1, CountProcessCores()}) {
      cell(Measure(stock, Operation::kSign, {threads}, 50ms, window).rate);
    }
    cell(CryptoMbRate(RawKey::OfSize(bits), CountProcessCores(), window));
    std::printf(" %s |\n", kStated[bits / 1024 - 1]);
  }
  Require(SplitOf(StatsOf(gpu.get())).cpu == 0, "keeping to the device");
}

void SizesSection(const Bench& bench) {
  const EnginePtr gpu = EngineWith(bench, "always");
  const std::array devices = {
      OpenRsaDevice(ParseDevices(bench.device).at(0), DeviceUse::kCalls),
      OpenRsaDevice(ParseDevices(bench.device).at(0), DeviceUse::kPayloads)};
  Heading("Rate and latency against the signatures in a payload",
          {"Bits", "Batch", "Per second", "ms", "Kernels alone, per second", "Kernels alone, ms"});
  for (const int bits : {1024, 2048, 3072, 4096}) {
    std::map<uint32_t, double> kernels;  // Seconds with the best plan.
    for (const rsa::Plan plan : {rsa::Plan::kLatency, rsa::Plan::kThroughput, rsa::Plan::kWide}) {
      RsaDevice& device = *devices[plan == rsa::Plan::kWide ? 1 : 0];
      for (const auto& [batch, seconds] : MeasurePlan(device, bits / 1024 - 1, plan)) {
        double& best = kernels.try_emplace(batch, seconds).first->second;
        best = std::min(best, seconds);
      }
    }
    RsaPayload payload(bench, gpu.get(), bits, Operation::kSign, kernels.rbegin()->first);
    for (const auto& [count, alone] : kernels) {
      const double seconds = payload.MedianSeconds(count);
      std::printf("| %d | %u | %.0f | %.3f | %.0f | %.3f |\n", bits, count, count / seconds,
                  1e3 * seconds, count / alone, 1e3 * alone);
    }
  }
  Require(SplitOf(StatsOf(gpu.get())).cpu == 0, "keeping to the device");
}

void KeysSection(const Bench& bench) {
  KeyRows(bench, "keys", {{2048, 1}, {2048, 16}, {3072, 1}, {3072, 16}, {4096, 1}, {4096, 16}});
}

void ManyKeysSection(const Bench& bench) {
  KeyRows(bench, "many keys", {{2048, bench.device == "emulator" ? 100 : 10'000}});
}

void PayloadSection(const Bench& bench) {
  const EnginePtr gpu = EngineWith(bench, "always");
  Heading("Payloads of signatures with one key", {"Bits", "Signatures", "ms", "Per second"});
  for (const int bits : {2048, 3072, 4096}) {
    const size_t many = CountFor(bench, bits);
    RsaPayload payload(bench, gpu.get(), bits, Operation::kSign, many);
    payload.Rate();
    for (const size_t count : {std::min<size_t>(8000, many), many}) {
      const double seconds = payload.MedianSeconds(count);
      std::printf("| %d | %zu | %.2f | %.0f |\n", bits, count, 1e3 * seconds,
                  static_cast<double>(count) / seconds);
    }
  }
  Require(SplitOf(StatsOf(gpu.get())).cpu == 0, "keeping to the device");
}

// The sizes fall by steps of 8%, which lie on both sides of each change of plan.
void StepsSection(const Bench& bench) {
  constexpr int kSteps = 72;
  const EnginePtr gpu = EngineWith(bench, "always");
  const double most = std::ceil(32768 * bench.scale);
  Heading("The worst time of a payload, against the best of any larger one",
          {"Bits", "From", "To", "Worst ratio", "At", "ms", "Against", "Itself / itself"});
  for (const int bits : {2048, 3072, 4096}) {
    RsaPayload payload(bench, gpu.get(), bits, Operation::kSign, static_cast<size_t>(most));
    payload.Rate();
    std::pair<double, size_t> best = {HUGE_VAL, 0};
    std::tuple<double, size_t, double, size_t> worst;
    size_t count = 0;
    for (int step = 0; step <= kSteps; ++step) {
      const auto next = static_cast<size_t>(std::ceil(most * std::exp2(-step / 8.0)));
      if (std::exchange(count, next) == next) continue;
      const double seconds = payload.MedianSeconds(count);
      double ratio = seconds / best.first;
      // The host's speed drifts, so a payload that seems slower is timed again in turns.
      if (ratio > 1) ratio = payload.MedianRatio(count, best.second);
      worst = std::max(worst, {ratio, count, seconds, best.second});
      best = std::min(best, {seconds, count});
    }
    const auto [ratio, at, seconds, against] = worst;
    std::printf("| %d | %zu | %.0f | %.2f | %zu | %.2f | %zu | %.2f |\n", bits, count, most, ratio,
                at, 1e3 * seconds, against, payload.MedianRatio(at, at));
  }
  Require(SplitOf(StatsOf(gpu.get())).cpu == 0, "keeping to the device");
}

void GrowthSection(const Bench& bench) {
  const EnginePtr gpu = EngineWith(bench, "always");
  const size_t count = std::max<size_t>(1, CountFor(bench, 2048) / 2);
  RsaPayload payload(bench, gpu.get(), 2048, Operation::kSign, 10 * count);
  payload.Seconds(count);
  Heading("Ten times the input, RSA-2048", {"Signatures", "Seconds", "Peak resident MiB"});
  for (const size_t each : {count, 10 * count}) {
    double seconds = 0;
    const double peak = PeakMibDuring([&] { seconds = payload.Seconds(each); });
    std::printf("| %zu | %.3f | %.0f |\n", each, seconds, peak);
  }
}

}  // namespace gpussl::test
