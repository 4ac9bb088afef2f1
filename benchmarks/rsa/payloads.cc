// Sections that use the batch API, from ordinary host memory to ordinary host memory.
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <fstream>
#include <thread>

#include "batching/system/cores.h"
#include "benchmarks/rsa/sections.h"
#include "tests/support/batch.h"
#include "tests/support/evp.h"

namespace gpussl::test {
namespace {

// A payload of one operation. Its inputs repeat, and each has an output of its own.
class RsaPayload {
 public:
  RsaPayload(const Bench& bench, gpussl_engine* engine, int bits, Operation operation, size_t count)
      : engine_(engine),
        party_(bench.stock, RawKey::OfSize(bits)),
        operation_(operation),
        results_(count) {
    const bool signs = operation == Operation::kSign;
    const bool oaep = operation == Operation::kOaep;
    const Bytes one =
        signs ? message_ : party_.Encrypt(message_, {{"pad-mode", oaep ? "oaep" : "pkcs1"}}).output;
    gpussl_message message = {
        .input_length = one.size(),
        .operation = static_cast<uint8_t>(signs ? GPUSSL_RSA_SIGN : GPUSSL_RSA_DECRYPT),
        .padding = static_cast<uint8_t>(oaep ? GPUSSL_PADDING_OAEP : GPUSSL_PADDING_PKCS1),
        .digest = static_cast<uint8_t>(signs ? GPUSSL_DIGEST_SHA256 : GPUSSL_DIGEST_SHA1)};
    Check(gpussl_rsa_import(engine, party_.key.get(), &message.rsa_key));
    input_.reserve(count * one.size());
    messages_.reserve(count);
    for (size_t i = 0; i < count; ++i) {
      message.input_offset = input_.size();
      message.output_offset = i * bits / 8;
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
    Require(operation_ == Operation::kSign ? party_.Verifies(message_, got, {{"digest", "SHA256"}})
                                           : got == message_,
            "checking an output");
    return seconds;
  }
  double Rate() { return static_cast<double>(messages_.size()) / Seconds(messages_.size()); }

 private:
  gpussl_engine* const engine_;
  const Party party_;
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

double ResidentMib() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / (1 << 20);
}

}  // namespace

void BatchSection(const Bench& bench) {
  const EnginePtr gpu = EngineWith(bench, "always");
  const EnginePtr both = EngineWith(bench, "auto");
  Heading("Operations a second through the batch API; medians of interleaved rounds",
          {"Bits", "Operation", "GPU alone", "GPU and CPU", "Both / GPU", "GPU / GPU",
           "OpenSSL, 1 core", "OpenSSL, all cores"});
  for (const int bits : {1024, 2048, 3072, 4096}) {
    for (const Operation operation : kOperations) {
      if (operation != Operation::kSign && bits != 2048) continue;
      RsaPayload alone(bench, gpu.get(), bits, operation, CountFor(bench, bits));
      RsaPayload together(bench, both.get(), bits, operation, CountFor(bench, bits));
      std::vector<double> rates;
      std::vector<double> sums;
      std::vector<double> ratios;
      std::vector<double> noise;
      for (int round = 0; round < 3; ++round) {
        sums.push_back(together.Rate());
        rates.push_back(alone.Rate());
        ratios.push_back(sums.back() / rates.back());
        noise.push_back(alone.Rate() / rates.back());
      }
      const Subject stock(bench.stock, {&RawKey::OfSize(bits), 1});
      std::printf("| %d | %s | %.0f | %.0f | %.2f | %.2f | %.0f | %.0f |\n", bits,
                  NameOf(operation), Median(rates), Median(sums), Median(ratios), Median(noise),
                  Measure(stock, operation, {1}, 20ms, 100ms).rate,
                  Measure(stock, operation, {CountProcessCores()}, 20ms, 100ms).rate);
    }
  }
  Require(SplitOf(StatsOf(gpu.get())).cpu == 0, "keeping to the device");
}

void SizesSection(const Bench& bench) {
  const EnginePtr gpu = EngineWith(bench, "always");
  Heading("Rate and latency against the signatures in a payload",
          {"Bits", "Batch", "Per second", "ms"});
  for (const int bits : {1024, 2048, 3072, 4096}) {
    const size_t most = std::min<size_t>(CountFor(bench, bits), 65536);
    RsaPayload payload(bench, gpu.get(), bits, Operation::kSign, most);
    for (size_t count = 1; count <= most; count *= 4) {
      std::vector<double> times(count < 1000 ? 15 : 3);
      for (double& seconds : times) seconds = payload.Seconds(count);
      std::printf("| %d | %zu | %.0f | %.3f |\n", bits, count,
                  static_cast<double>(count) / Median(times), 1e3 * Median(times));
    }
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
    std::atomic<bool> done = false;
    double peak = 0;
    std::thread watcher([&] {
      for (; !done; std::this_thread::sleep_for(10ms)) peak = std::max(peak, ResidentMib());
    });
    const double seconds = payload.Seconds(each);
    done = true;
    watcher.join();
    std::printf("| %zu | %.3f | %.0f |\n", each, seconds, peak);
  }
}

}  // namespace gpussl::test
