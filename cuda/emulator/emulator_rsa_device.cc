#include "cuda/emulator/emulator_rsa_device.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "cuda/base/secret_pages.h"
#include "cuda/device/calibrate.h"
#include "cuda/emulator/rsa_blocks.h"
#include "cuda/rsa/basis.h"

namespace gpussl {
namespace {

constexpr int kMaxStreams = 8;
constexpr int kCallsInALaunch = 4;
constexpr int kMaxBatch = 72;  // More than most of the wide plan's blocks hold.

// A stream is a thread that runs one launch after another.
class Stream {
 public:
  Stream(const rsa::KeyImage* keys, size_t workspace_bytes)
      : keys_(keys),
        workspace_(workspace_bytes),
        thread_([this](const std::stop_token& stop) { Serve(stop); }) {}

  std::span<rsa::Task> tasks() { return *tasks_; }
  [[nodiscard]] bool failed() const { return failed_; }

  void Start(rsa::Launch launch) {
    const rsa::Tables* const tables = rsa::BasisFor(launch.size).tables.get();
    const int segment_count = Arrange(launch, tasks(), segments_);
    const std::lock_guard lock(mutex_);
    next_ = Work{launch,
                 {tables, keys_, tasks_->data(), launch.count, launch.fault, workspace_.data(),
                  segments_.data(), segment_count}};
    ready_.notify_one();
  }

 private:
  struct Work {
    rsa::Launch launch;
    rsa::Arguments arguments;
  };

  std::optional<Work> Await(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    ready_.wait(lock, stop, [this] { return next_.has_value(); });
    return std::exchange(next_, std::nullopt);
  }

  void Serve(const std::stop_token& stop) try {
    Fibers fibers(rsa::Largest::kThreads);
    while (const auto work = Await(stop)) {
      if (!EmulateRsaLaunch(fibers, work->launch, work->arguments)) failed_ = true;
    }
  } catch (const std::exception&) {
    failed_ = true;
  }

  const rsa::KeyImage* const keys_;
  SecretPages<std::array<rsa::Task, kMaxBatch>> tasks_;
  SecretBytes workspace_;
  Segments segments_;
  std::atomic<bool> failed_ = false;
  std::mutex mutex_;
  std::condition_variable_any ready_;
  std::optional<Work> next_;
  std::jthread thread_;  // Last, so that it ends before the rest.
};

class RsaEmulator final : public RsaDevice {
 public:
  RsaEmulator(DeviceUse use, const Limits& limits) {
    const bool wide = use == DeviceUse::kPayloads;
    const int streams =
        std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 2, kMaxStreams);
    info_ = {.name = kEmulatorName,
             .streams = streams,
             .max_batch = wide ? kMaxBatch : kCallsInALaunch,
             .width = streams};
    for (int i = 0; i < streams; ++i) {
      streams_.emplace_back(keys_->data(), WorkspaceBytes(use, info_.max_batch));
    }
    for (int size = 0; size < rsa::kSizes; ++size) {
      for (const rsa::Plan plan : rsa::kAllPlans) {
        offered_[size][static_cast<int>(plan)] = Offers(limits, use, size, plan);
      }
    }
    EstimateLatencies();
  }

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  void StoreKey(uint32_t index, const rsa::KeyImage& image) override { keys_->at(index) = image; }
  void WipeKey(uint32_t index) override { Wipe(&keys_->at(index), sizeof(rsa::KeyImage)); }
  [[nodiscard]] std::span<rsa::Task> tasks(int stream) override {
    return streams_.at(stream).tasks().first(info_.max_batch);
  }
  void Start(int stream, const rsa::Launch& launch) override {
    if (!offered_[launch.size][static_cast<int>(launch.plan)]) {
      throw DeviceError("the emulated device has no room for this kernel");
    }
    streams_.at(stream).Start(launch);
  }

  void CheckHealth(int stream) override {
    if (streams_.at(stream).failed()) throw DeviceError("the emulator failed in a kernel");
  }

 private:
  // Timing every kernel would take a second, so one short run is scaled by the work in each.
  void EstimateLatencies() {
    constexpr int kSampleLimbs = 4;
    const auto work = [](int size, int limbs) {
      constexpr int kOtherMultiplications = 50;
      const int residues = rsa::kParameters[size].residues;
      return int64_t{32 * limbs + kOtherMultiplications} * residues * (residues + 16);
    };
    const auto sample = TimeOneTask(*this, 0, rsa::Plan::kLatency, kSampleLimbs, /*runs=*/2);
    for (int size = 0; size < rsa::kSizes; ++size) {
      for (const rsa::Plan plan : rsa::kAllPlans) {
        constexpr int kWideOverLatency = 4;
        if (!offered_[size][static_cast<int>(plan)]) continue;
        info_.latency[size][static_cast<int>(plan)] =
            sample * work(size, rsa::PrimeLimbs(size)) / work(0, kSampleLimbs) *
            (plan == rsa::Plan::kWide ? kWideOverLatency : 1);
      }
    }
  }

  DeviceInfo info_;
  bool offered_[rsa::kSizes][rsa::kPlans] = {};
  SecretPages<std::array<rsa::KeyImage, kMaxDeviceKeys>> keys_;
  std::deque<Stream> streams_;
};

}  // namespace

std::unique_ptr<RsaDevice> OpenRsaEmulator(DeviceUse use, const Limits& limits) {
  return std::make_unique<RsaEmulator>(use, limits);
}

}  // namespace gpussl
