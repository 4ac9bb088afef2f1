#include "batching/schemes/family.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <thread>

#include "batching/common/system/prefetch.h"
#include "batching/schemes/key_store.h"
#include "batching/schemes/latency_estimate.h"
#include "cuda/device/key_table.h"

namespace gpussl {
namespace {

constexpr int kMostEmulatedTasks[] = {4, 72};  // By DeviceUse.
constexpr size_t kMostSteps = 8;

constexpr size_t RoundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

struct TimedPlan : Family::Plan {
  // TimeFor is how long that many tasks take on the idle device.
  [[nodiscard]] Duration TimeFor(size_t tasks) const { return one_task * WavesOf(tasks); }
  [[nodiscard]] int64_t WavesOf(size_t tasks) const {
    return static_cast<int64_t>((tasks + wave - 1) / wave);
  }
  [[nodiscard]] bool is_offered() const { return one_task != Duration(); }

  Duration one_task = {};  // Lately.
  Duration quickest = {};  // Ever.
};

struct Size {
  const Scheme* scheme = nullptr;
  int output_stride = 0;
  const void* tables = nullptr;
  std::vector<TimedPlan> plans;
  std::optional<KeyTable> keys;
};

struct Stream {
  SigningTask* tasks;
  uint8_t* outputs;
  uint32_t* verdicts;
  uint32_t* seed;
  void* workspace;
  // Of its last launch.
  TimedPlan* plan = nullptr;
  int count = 0;
};

class FamilyKernel final : public SigningKernel, KeyStore::Shelf {
 public:
  FamilyKernel(const Family& family, int number, const ProcessorOpener& open, DeviceUse use,
               const Trial* trial)
      : family_(family),
        processor_(open(family.StreamsFor(use).count)),
        info_(processor_->info()),
        max_batch_(info_.is_emulator ? kMostEmulatedTasks[static_cast<int>(use)]
                                     : family.StreamsFor(use).max_batch) {
    for (const Scheme& scheme : Schemes()) {
      if (scheme.kernel_family == number) AddSize(scheme);
    }
    AddStreams();
    for (Size& size : sizes_) Calibrate(size);
    trial_ = trial;
  }

  [[nodiscard]] Shape shape() const override {
    return {info_.streams, max_batch_,
            info_.is_emulator ? info_.streams : info_.limits.multiprocessors};
  }
  [[nodiscard]] Duration LatencyOf(const Scheme& scheme) const override {
    const Size& size = sizes_[scheme.kernel_size];
    return size.plans[Soonest(size, 1, 1)].one_task;
  }
  [[nodiscard]] uint32_t LowestBatch(const Scheme& /*scheme*/) const override { return 0; }
  [[nodiscard]] uint32_t SaturatingBatch() const override { return 0; }
  // The host's share of each task is the larger, so every stream's thread gets a part. Among many
  // payloads a launch takes whole ones, so that their callers can go on before the last has ended.
  [[nodiscard]] size_t LaunchSize(const Scheme& /*scheme*/, size_t payload, size_t /*done*/,
                                  size_t waiting) const override {
    constexpr size_t kWorthALaunch = 256;
    const size_t part = std::max(payload, waiting) / info_.streams + 1;
    return std::min<size_t>(std::max(part, kWorthALaunch), max_batch_);
  }
  // Small launches leave most of the device idle, even if every stream has one.
  [[nodiscard]] size_t LeastLaunch(size_t waiting) const override {
    return std::min<size_t>(std::max<size_t>(waiting / info_.streams, shape().width), max_batch_);
  }

  [[nodiscard]] Stored StoreKey(std::span<const uint8_t> key) override {
    const KeyStore::Loaded loaded = keys_.Load(key);
    if (loaded.outcome != Outcome::kDone) return {loaded.outcome};
    return {Outcome::kDone, loaded.index, sizes_[keys_.FactsOf(loaded.index).size].scheme};
  }
  void AddReference(KeyIndex key) override { keys_.AddReference(key); }
  void Release(KeyIndex key) override { keys_.Release(key); }
  bool WipeOneUnused() override { return keys_.WipeOneUnused(); }
  [[nodiscard]] size_t key_count() const override { return keys_.count(); }

  [[nodiscard]] std::span<uint8_t> Stage(const Task& task, const Staged& staged,
                                         BlindingSource& /*randomness*/) override {
    return Fill(task, keys_.FactsOf(staged.key).image, staged.variant, staged.input_bytes);
  }

  Estimate Start(int stream, const Scheme& scheme, int count, const Demand& demand) override {
    Size& size = sizes_[scheme.kernel_size];
    const bool is_told = trial_ != nullptr && trial_->plan;
    TimedPlan& plan = size.plans.at(
        is_told ? *trial_->plan : Soonest(size, count, std::max<size_t>(demand.in_flight, count)));
    if (!plan.is_offered() || count > plan.most_tasks) {
      throw DeviceError("the device has no room for this plan");
    }
    Launch(streams_[stream], size, plan, count);
    return {plan.one_task, plan.TimeFor(count)};
  }

  void CheckHealth(int stream) override { processor_->CheckHealth(stream); }

  // The acquire pairs with the kernel's release, and makes the task's output visible.
  [[nodiscard]] Verdict VerdictOf(const Task& task) override {
    const uint32_t verdict =
        std::atomic_ref(streams_[task.stream].verdicts[task.index]).load(std::memory_order_acquire);
    if (verdict == kTaskPending) return Verdict::kPending;
    return verdict == kTaskPassed ? Verdict::kPassed : Verdict::kFailedCheck;
  }
  void Prefetch(const Task& task) override {
    constexpr size_t kUntilTheHardwareFollows = 256;
    const std::span<uint8_t> output = OutputOf(task, 0);
    gpussl::Prefetch(output.data(), std::min(output.size(), kUntilTheHardwareFollows));
  }
  [[nodiscard]] std::span<uint8_t> InputOf(const Task& task, size_t input_bytes) override {
    return std::span(streams_[task.stream].tasks[task.index].input).first(input_bytes);
  }
  [[nodiscard]] std::span<uint8_t> OutputOf(const Task& task, size_t /*input_bytes*/) override {
    const size_t stride = sizes_[task.scheme.kernel_size].output_stride;
    return {streams_[task.stream].outputs + task.index * stride, task.scheme.longest_output};
  }
  // A signature is public. The seed is needed until the launch's last task has its verdict.
  void Wipe(const Task& task) noexcept override {
    const Stream& stream = streams_[task.stream];
    SigningTask& own = stream.tasks[task.index];
    gpussl::Wipe(own.input, own.input_bytes);
    if (task.index + 1 == stream.count) gpussl::Wipe(stream.seed, kSeedWords * sizeof(uint32_t));
  }

  void Learn(int stream, Duration took, bool alone) override {
    const Stream& own = streams_[stream];
    own.plan->one_task = FollowLatency(own.plan->one_task, took, alone && own.count == 1);
    own.plan->quickest = std::min(own.plan->quickest, took);
  }

 private:
  [[nodiscard]] std::optional<KeyStore::Facts> Put(KeyStore::Index /*index*/,
                                                   std::span<const uint8_t> key) override {
    const std::optional<Family::Prepared> prepared = family_.Prepare(key);
    if (!prepared) return std::nullopt;
    return KeyStore::Facts{.size = prepared->size, .image = StoreImage(*prepared)};
  }
  void Wipe(KeyStore::Index /*index*/, const KeyStore::Facts& facts) override {
    sizes_[facts.size].keys.value().Wipe(facts.image);
  }
  [[nodiscard]] void* StoreImage(const Family::Prepared& key) {
    std::optional<KeyTable>& table = sizes_.at(key.size).keys;
    if (!table) table.emplace(*processor_, key.image.size());
    return table->Store(std::as_bytes(std::span(key.image)));
  }

  void AddSize(const Scheme& scheme) {
    sizes_.resize(std::max<size_t>(sizes_.size(), scheme.kernel_size + 1));
    Size& size = sizes_[scheme.kernel_size];
    size.scheme = &scheme;
    size.output_stride = static_cast<int>(RoundUp(scheme.longest_output, 16));
    for (Family::Plan& plan : family_.PlansFor(scheme.kernel_size, info_.limits, max_batch_)) {
      size.plans.push_back({std::move(plan)});
    }
    const std::span<const std::byte> tables = family_.TablesOf(scheme.kernel_size);
    if (tables.empty()) return;
    void* const copy = processor_->Allocate(tables.size());
    processor_->Upload(copy, tables);
    size.tables = copy;
  }

  void AddStreams() {
    size_t stride = 0;
    size_t workspace = 1;
    for (const Size& size : sizes_) {
      stride = std::max<size_t>(stride, size.output_stride);
      for (const TimedPlan& plan : size.plans)
        workspace = std::max(workspace, plan.workspace_bytes);
    }
    const auto each = [this](size_t bytes, auto take) {
      bytes = RoundUp(bytes, 256);
      auto* const start = static_cast<uint8_t*>((*processor_.*take)(bytes * info_.streams));
      return [=](int stream) -> void* { return start + stream * bytes; };
    };
    const auto tasks = each(max_batch_ * sizeof(SigningTask), &Processor::Pin);
    const auto outputs = each(max_batch_ * stride, &Processor::Pin);
    const auto verdicts = each(max_batch_ * sizeof(uint32_t), &Processor::Pin);
    const auto seeds = each(kSeedWords * sizeof(uint32_t), &Processor::Pin);
    const auto workspaces = each(workspace, &Processor::Allocate);
    for (int i = 0; i < info_.streams; ++i) {
      streams_.push_back({.tasks = static_cast<SigningTask*>(tasks(i)),
                          .outputs = static_cast<uint8_t*>(outputs(i)),
                          .verdicts = static_cast<uint32_t*>(verdicts(i)),
                          .seed = static_cast<uint32_t*>(seeds(i)),
                          .workspace = workspaces(i)});
    }
  }

  // Loading a kernel can wait for the whole GPU, so each is run before there is work.
  void Calibrate(Size& size) {
    void* const key = StoreImage(family_.Sample(size.scheme->kernel_size));
    for (TimedPlan& plan : size.plans) {
      const auto fits = [this](const Kernel& kernel) {
        return ResidentBlocks(info_.limits, kernel) != 0;
      };
      if (!std::ranges::all_of(plan.kernels, fits)) continue;
      for (const Kernel& kernel : plan.kernels) processor_->Load(kernel, 0);
      plan.one_task = TimeOneTask(size, plan, key);
      if (!info_.is_emulator) plan.one_task = std::min(plan.one_task, TimeOneTask(size, plan, key));
      plan.quickest = plan.one_task;
    }
    size.keys.value().Wipe(key);
    if (!size.plans.back().is_offered())
      throw DeviceError("the device has no room for the kernels");
  }

  Duration TimeOneTask(const Size& size, TimedPlan& plan, const void* key) {
    constexpr Duration kSpinFor = 3ms;
    constexpr Duration kGiveUpAfter = 60s;
    const Task task = {0, 0, *size.scheme};
    std::ranges::fill(Fill(task, key, 0, size.scheme->longest_input), 1);
    const Time start = Clock::now();
    Launch(streams_[0], size, plan, 1);
    while (VerdictOf(task) == Verdict::kPending) {
      const Duration waited = Clock::now() - start;
      if (waited < kSpinFor && !info_.is_emulator) continue;
      if (waited > kGiveUpAfter) throw DeviceError("the device did not finish its first kernel");
      CheckHealth(0);
      std::this_thread::sleep_for(200us);
    }
    const Duration took = Clock::now() - start;
    if (VerdictOf(task) != Verdict::kPassed) {
      throw DeviceError("the device made a wrong " + std::string(size.scheme->title) +
                        " signature when it was first tried");
    }
    Wipe(task);
    return took;
  }

  // Soonest returns the plan that can take `count` tasks and would end `in_flight` first.
  //
  // A plan is timed only while it is used, so one that a busy host had made seem slow would never
  // be chosen again. Hence the quickest times, and no choice at all for the first plan's one wave.
  [[nodiscard]] static int Soonest(const Size& size, int count, size_t in_flight) {
    const auto can_take = [count](const TimedPlan& plan) {
      return plan.is_offered() && count <= plan.most_tasks;
    };
    if (can_take(size.plans[0]) && size.plans[0].WavesOf(in_flight) == 1) return 0;
    const auto best = std::ranges::min_element(size.plans, {}, [=](const TimedPlan& plan) {
      return can_take(plan) ? plan.quickest * plan.WavesOf(in_flight) : Duration::max();
    });
    return static_cast<int>(best - size.plans.begin());
  }

  std::span<uint8_t> Fill(const Task& task, const void* key, uint32_t variant, size_t input_bytes) {
    const Stream& stream = streams_[task.stream];
    stream.verdicts[task.index] = kTaskPending;
    SigningTask& own = stream.tasks[task.index];
    own.key = key;
    own.variant = variant;
    own.input_bytes = static_cast<uint32_t>(input_bytes);
    return InputOf(task, input_bytes);
  }

  // The seed is drawn now and from no pool, since a cloned machine would use a pool's twice.
  void Launch(Stream& stream, const Size& size, TimedPlan& plan, int count) {
    DrawFromKernel({reinterpret_cast<uint8_t*>(stream.seed), kSeedWords * sizeof(uint32_t)});
    stream.plan = &plan;
    stream.count = count;
    const SigningArguments arguments = {.tasks = stream.tasks,
                                        .outputs = stream.outputs,
                                        .verdicts = stream.verdicts,
                                        .seed = stream.seed,
                                        .tables = size.tables,
                                        .workspace = stream.workspace,
                                        .count = count,
                                        .output_stride = size.output_stride,
                                        .multiprocessors = info_.limits.multiprocessors,
                                        .fault = trial_ != nullptr ? trial_->fault : 0};
    std::array<Processor::Step, kMostSteps> steps = {};
    for (int i = 0; i < std::ssize(plan.kernels); ++i) {
      steps.at(i) = {plan.kernels[i], plan.blocks(i, count, info_.limits)};
    }
    processor_->Launch(static_cast<int>(&stream - streams_.data()),
                       std::span(steps).first(plan.kernels.size()),
                       std::as_bytes(std::span(&arguments, 1)));
  }

  const Family& family_;
  const std::unique_ptr<Processor> processor_;
  const Processor::Info& info_;
  const int max_batch_;
  const Trial* trial_ = nullptr;
  std::deque<Size> sizes_;
  std::vector<Stream> streams_;
  KeyStore keys_{*this};
};

}  // namespace

std::unique_ptr<SigningKernel> OpenFamily(const Family& family, int number,
                                          const ProcessorOpener& open, DeviceUse use,
                                          const Trial* trial) {
  return std::make_unique<FamilyKernel>(family, number, open, use, trial);
}

}  // namespace gpussl
