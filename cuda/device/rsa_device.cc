#include "cuda/device/rsa_device.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "cuda/device/calibrate.h"
#include "cuda/device/device.h"
#include "cuda/device/key_table.h"
#include "cuda/device/plans.h"
#include "cuda/rsa/basis.h"
#include "cuda/rsa/wide_basis.h"

namespace gpussl {
namespace {

using rsa::Plan;

// A payload's lanes take turns to pad and unpad, so there are more than the GPU needs at once.
int StreamsFor(DeviceUse use) { return use == DeviceUse::kPayloads ? 16 : 64; }

int MaxBatchFor(DeviceUse use, bool is_emulator) {
  constexpr int kOverAWideBlock = rsa::WideTasksPerBlock(0) + 8;
  if (is_emulator) return use == DeviceUse::kPayloads ? kOverAWideBlock : 4;
  return use == DeviceUse::kPayloads ? 4096 : 128;
}

template <typename T>
std::span<const std::byte> BytesOfObject(const T& object) {
  return std::as_bytes(std::span(&object, 1));
}

class RsaOnProcessor final : public RsaDevice {
 public:
  RsaOnProcessor(const ProcessorOpener& open, DeviceUse use)
      : processor_(open(StreamsFor(use))),
        has_wide_plan_(use == DeviceUse::kPayloads),
        image_bytes_(has_wide_plan_ ? sizeof(rsa::KeyImage) : offsetof(rsa::KeyImage, wide)),
        key_table_(*processor_, image_bytes_) {
    const Processor::Info& about = processor_->info();
    info_ = {.name = about.name,
             .streams = about.streams,
             .max_batch = MaxBatchFor(use, about.is_emulator),
             .width = about.is_emulator ? about.streams : about.limits.multiprocessors};
    // The device reads and writes tasks in place. They are small, so that is quicker than copies.
    tasks_ = Pin<rsa::Task>(info_.streams * info_.max_batch);
    AllocateWorkspace();
    for (int size = 0; size < rsa::kSizes; ++size) Load(size);
    (about.is_emulator ? EstimateTimes : MeasureTimes)(*this, kernels_, info_);
  }

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }

  void StoreKey(uint32_t index, const rsa::KeyImage& image) override {
    if (index >= keys_.size()) keys_.resize(index + 1);
    WipeKey(index);
    void* const place = key_table_.Store(BytesOfObject(image).first(image_bytes_));
    keys_[index] = {static_cast<rsa::KeyImage*>(place), true};
  }

  void WipeKey(uint32_t index) override {
    Key& key = keys_.at(index);
    if (key.is_stored) key_table_.Wipe(key.image);
    key.is_stored = false;
  }

  [[nodiscard]] std::span<rsa::Task> tasks(int stream) override {
    const auto count = static_cast<size_t>(info_.max_batch);
    return {tasks_ + stream * count, count};
  }

  void Start(int stream, const rsa::Launch& launch) override {
    // Far more tasks than the latency plan can hold at once would gain nothing from it.
    const bool overflows = launch.plan == Plan::kLatency && launch.count > most_meetings_;
    const Plan plan = overflows ? Plan::kThroughput : launch.plan;
    const std::optional<Kernel>& kernel = kernels_[launch.size][static_cast<int>(plan)];
    if (!kernel) throw DeviceError("the device has no room for this kernel");
    if (plan == Plan::kWide) return StartWide(stream, launch, *kernel);

    for (rsa::Task& task : tasks(stream).first(launch.count)) task.image = keys_.at(task.key).image;
    Launch(stream, {*kernel, BlocksOf(plan, launch.count)},
           rsa::Arguments{.tables = tables_[launch.size],
                          .tasks = tasks(stream).data(),
                          .count = launch.count,
                          .fault = launch.fault,
                          .workspace = WorkspaceOf(stream)});
  }

  void CheckHealth(int stream) override { processor_->CheckHealth(stream); }

 private:
  struct Key {
    rsa::KeyImage* image = nullptr;  // On the device.
    bool is_stored = false;
  };

  template <typename T>
  T* Pin(size_t count) {
    return static_cast<T*>(processor_->Pin(count * sizeof(T)));
  }
  template <typename T>
  T* Allocate(size_t count) {
    return static_cast<T*>(processor_->Allocate(count * sizeof(T)));
  }
  template <typename T>
  const T* Upload(const T& object) {
    T* const copy = Allocate<T>(1);
    processor_->Upload(copy, BytesOfObject(object));
    return copy;
  }

  void AllocateWorkspace() {
    most_meetings_ = std::min(info_.max_batch, 5 * info_.width);
    workspace_bytes_ = most_meetings_ * sizeof(rsa::Meeting);
    if (has_wide_plan_) {
      const size_t bytes = info_.max_batch * sizeof(rsa::WideMeeting);
      workspace_bytes_ = std::max(workspace_bytes_, (bytes / 256 + 1) * 256);
      segments_ = Pin<rsa::Segment>(info_.streams * info_.max_batch);
      rooms_ = Allocate<uint8_t>(info_.width * rsa::kWideRoomBytes);
      locks_ = Allocate<uint32_t>(info_.width);
    }
    workspace_ = Allocate<uint8_t>(info_.streams * workspace_bytes_);
  }
  [[nodiscard]] void* WorkspaceOf(int stream) const {
    return workspace_ + stream * workspace_bytes_;
  }

  void Load(int size) {
    tables_[size] = Upload(*rsa::BasisFor(size).tables);
    for (const Plan plan : rsa::kAllPlans) {
      if (plan == Plan::kWide && !has_wide_plan_) continue;
      std::optional<Kernel>& kernel = kernels_[size][static_cast<int>(plan)];
      kernel = KernelFor(processor_->info().limits, size, plan);
      if (!kernel) continue;
      processor_->Load(*kernel, /*shared_percent=*/0);
      if (plan == Plan::kWide) wide_tables_[size] = Upload(rsa::WideBasisFor(size).tables);
    }
  }

  void StartWide(int stream, const rsa::Launch& launch, const Kernel& kernel) {
    rsa::Segment* const segments = segments_ + static_cast<size_t>(stream) * info_.max_batch;
    int count = 0;
    int first = 0;
    ForEachSegment(tasks(stream).first(launch.count), rsa::WideRowsOf(launch), [&](auto segment) {
      segments[count++] = {keys_.at(segment[0].key).image, first, static_cast<int>(segment.size())};
      first += static_cast<int>(segment.size());
    });
    const int whole = rsa::PrimeLimbs(launch.size);
    const int limbs = launch.exponent_limbs != 0 ? std::min(launch.exponent_limbs, whole) : whole;
    Launch(stream, {kernel, 2 * count},
           rsa::WideArguments{.tables = wide_tables_[launch.size],
                              .tasks = tasks(stream).data(),
                              .segments = segments,
                              .meetings = static_cast<rsa::WideMeeting*>(WorkspaceOf(stream)),
                              .rooms = rooms_,
                              .locks = locks_,
                              .room_count = static_cast<uint32_t>(info_.width),
                              .periods = rsa::WidePeriods(limbs),
                              .fault = launch.fault});
  }

  template <typename Arguments>
  void Launch(int stream, const Processor::Step& step, const Arguments& arguments) {
    processor_->Launch(stream, {&step, 1}, BytesOfObject(arguments));
  }

  const std::unique_ptr<Processor> processor_;
  const bool has_wide_plan_;
  const size_t image_bytes_;
  DeviceInfo info_;
  RsaKernelTable kernels_;
  KeyTable key_table_;
  std::vector<Key> keys_;  // By index.

  rsa::Task* tasks_ = nullptr;  // By stream.
  const rsa::Tables* tables_[rsa::kSizes] = {};
  int most_meetings_ = 0;  // Of the latency plan, in one launch.
  uint8_t* workspace_ = nullptr;
  size_t workspace_bytes_ = 0;  // Of one stream.

  const rsa::WideTables* wide_tables_[rsa::kSizes] = {};
  rsa::Segment* segments_ = nullptr;  // By stream.
  uint8_t* rooms_ = nullptr;
  uint32_t* locks_ = nullptr;
};

}  // namespace

std::unique_ptr<RsaDevice> OpenRsaOn(const ProcessorOpener& open, DeviceUse use) {
  return std::make_unique<RsaOnProcessor>(open, use);
}

}  // namespace gpussl
