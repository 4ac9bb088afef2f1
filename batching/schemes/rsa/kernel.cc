#include "batching/schemes/rsa/kernel.h"

#include <algorithm>
#include <cstring>

#include "batching/common/system/prefetch.h"
#include "batching/schemes/key_store.h"
#include "batching/schemes/latency_estimate.h"
#include "batching/schemes/rsa/payload_plan.h"
#include "batching/schemes/rsa/rsa.h"
#include "cuda/device/plans.h"
#include "cuda/rsa/key_setup.h"
#include "cuda/rsa/wide_key.h"

namespace gpussl {
namespace {

class RsaKernel final : public SigningKernel, KeyStore::Shelf {
 public:
  RsaKernel(RsaDevice& device, DeviceUse use, const Tuning& tuning)
      : device_(device),
        info_(device.info()),
        use_(use),
        tuning_(tuning),
        keys_(*this),
        launches_(info_.streams) {
    for (int stream = 0; stream < info_.streams; ++stream) tasks_.push_back(device.tasks(stream));
    for (int size = 0; size < rsa::kSizes; ++size) {
      std::ranges::copy(info_.latency[size], latency_[size]);
    }
  }

  [[nodiscard]] Shape shape() const override {
    return {info_.streams, info_.max_batch, info_.width};
  }
  [[nodiscard]] Duration LatencyOf(const Scheme& scheme) const override {
    return latency_[scheme.kernel_size][static_cast<int>(rsa::Plan::kLatency)];
  }
  [[nodiscard]] uint32_t LowestBatch(const Scheme& scheme) const override {
    return tuning_.rsa[scheme.kernel_size].lowest_batch;
  }
  [[nodiscard]] uint32_t SaturatingBatch() const override {
    return std::ranges::max(tuning_.rsa, {}, &RsaTuning::saturating_batch).saturating_batch;
  }
  [[nodiscard]] size_t LaunchSize(const Scheme& scheme, size_t payload, size_t done,
                                  size_t /*waiting*/) const override {
    const int size = scheme.kernel_size;
    return PortionAfter(info_, tuning_.rsa[size], size, payload, done).tasks;
  }
  [[nodiscard]] size_t LeastLaunch(size_t /*waiting*/) const override {
    return LeastRsaLaunch(info_);
  }

  [[nodiscard]] Stored StoreKey(std::span<const uint8_t> bytes) override {
    const KeyStore::Loaded loaded = keys_.Load(bytes);
    if (loaded.outcome != Outcome::kDone) return {loaded.outcome};
    return {Outcome::kDone, loaded.index,
            &RsaSchemeOf(8 * rsa::ModulusBytes(keys_.FactsOf(loaded.index).size))};
  }
  void AddReference(KeyIndex key) override { keys_.AddReference(key); }
  void Release(KeyIndex key) override { keys_.Release(key); }
  bool WipeOneUnused() override { return keys_.WipeOneUnused(); }
  [[nodiscard]] size_t key_count() const override { return keys_.count(); }

  // A block that is shorter than its size's follows zeros.
  [[nodiscard]] std::span<uint8_t> Stage(const Task& task, const Staged& staged,
                                         BlindingSource& randomness) override {
    rsa::Task& own = At(task);
    const int size = task.scheme.kernel_size;
    own.verdict = kTaskPending;
    own.key = staged.key;
    randomness.Draw(std::span(own.blinding).first(rsa::PrimeLimbs(size)));
    const std::span<uint8_t> whole = BytesOf(own.input, size);
    std::ranges::fill(whole.first(whole.size() - staged.input_bytes), 0);
    return whole.last(staged.input_bytes);
  }

  Estimate Start(int stream, const Scheme& scheme, int count, const Demand& demand) override {
    const int size = scheme.kernel_size;
    const std::span<const rsa::Task> tasks = tasks_[stream].first(count);
    const RsaTuning& tuned = tuning_.rsa[size];
    rsa::Launch& launch = launches_[stream];
    const size_t in_flight = std::max(demand.in_flight, demand.payload);
    launch = {size, PlanForCalls(info_, size, in_flight, tuned.throughput_from), count};
    if (use_ == DeviceUse::kPayloads) {
      launch.wide_rows = PortionAfter(info_, tuned, size, demand.payload, demand.done).wide_rows;
      if (launch.wide_rows != 0 && WideIsQuicker(info_, size, launch.wide_rows, tasks)) {
        launch.plan = rsa::Plan::kWide;
      }
    }
    for (const rsa::Task& task : tasks) {
      launch.exponent_limbs =
          std::max(launch.exponent_limbs, static_cast<int>(keys_.FactsOf(task.key).secret_limbs));
    }
    device_.Start(stream, launch);

    // The first verdicts come with the first block's.
    rsa::Launch one = launch;
    one.count = launch.plan == rsa::Plan::kWide ? std::min(count, launch.wide_rows) : 1;
    const Duration latency = latency_[size][static_cast<int>(launch.plan)];
    return {LaunchTime(info_, one, latency), LaunchTime(info_, launch, latency)};
  }

  void CheckHealth(int stream) override { device_.CheckHealth(stream); }

  [[nodiscard]] Verdict VerdictOf(const Task& task) override {
    const uint32_t verdict = gpussl::VerdictOf(At(task));
    if (verdict == kTaskPending) return Verdict::kPending;
    return verdict == kTaskPassed ? Verdict::kPassed : Verdict::kFailedCheck;
  }
  void Prefetch(const Task& task) override {
    gpussl::Prefetch(&At(task).verdict, sizeof(rsa::Task::verdict));
    gpussl::Prefetch(At(task).output, rsa::ModulusBytes(task.scheme.kernel_size));
  }
  [[nodiscard]] std::span<uint8_t> InputOf(const Task& task, size_t input_bytes) override {
    return BytesOf(At(task).input, task.scheme.kernel_size).last(input_bytes);
  }
  [[nodiscard]] std::span<uint8_t> OutputOf(const Task& task, size_t input_bytes) override {
    return BytesOf(At(task).output, task.scheme.kernel_size).last(input_bytes);
  }
  void Wipe(const Task& task) noexcept override { WipeTask(At(task), task.scheme.kernel_size); }

  void Learn(int stream, Duration took, bool alone) override {
    const rsa::Launch& launch = launches_[stream];
    const int limbs = rsa::PrimeLimbs(launch.size);
    Duration& estimate = latency_[launch.size][static_cast<int>(launch.plan)];
    // Scaling a short exponent's time overstates it, so that raises nothing.
    estimate = FollowLatency(estimate, took * limbs / launch.exponent_limbs,
                             alone && launch.count == 1 && launch.exponent_limbs == limbs);
  }

 private:
  [[nodiscard]] std::optional<KeyStore::Facts> Put(KeyIndex index,
                                                   std::span<const uint8_t> bytes) override {
    if (bytes.size() != sizeof(rsa::PrivateKey)) return std::nullopt;
    Wiped<rsa::PrivateKey> key;
    std::memcpy(static_cast<rsa::PrivateKey*>(&key), bytes.data(), bytes.size());
    Wiped<rsa::KeyImage> image;
    const std::optional<int> size = rsa::PrepareKey(key, image);
    if (!size) return std::nullopt;
    if (use_ == DeviceUse::kPayloads) rsa::PrepareWideKey(key, *size, image);
    device_.StoreKey(index, image);
    return KeyStore::Facts{.size = *size, .secret_limbs = image.exponent_limbs};
  }
  void Wipe(KeyIndex index, const KeyStore::Facts& /*facts*/) override { device_.WipeKey(index); }

  [[nodiscard]] rsa::Task& At(const Task& task) const { return tasks_[task.stream][task.index]; }

  RsaDevice& device_;
  const DeviceInfo& info_;
  const DeviceUse use_;
  const Tuning tuning_;
  KeyStore keys_;
  std::vector<std::span<rsa::Task>> tasks_;     // By stream.
  std::vector<rsa::Launch> launches_;           // The last of each stream.
  Duration latency_[rsa::kSizes][rsa::kPlans];  // As in `info_` at first.
};

}  // namespace

std::unique_ptr<SigningKernel> MakeRsaKernel(RsaDevice& device, DeviceUse use,
                                             const Tuning& tuning) {
  return std::make_unique<RsaKernel>(device, use, tuning);
}

}  // namespace gpussl
