#include "cuda/emulator/emulated_processor.h"

#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "cuda/base/secret_pages.h"
#include "cuda/device/device.h"
#include "cuda/emulator/fibers.h"
#include "cuda/simt/bounds.h"

namespace gpussl {
namespace {

constexpr int kMostStreams = 8;

struct Work {
  std::vector<Processor::Step> steps;
  std::vector<std::byte> arguments;
};

class Stream {
 public:
  [[nodiscard]] bool failed() const { return failed_; }

  void Add(Work&& work) {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(std::move(work));
    ready_.notify_one();
  }

 private:
  std::optional<Work> Await(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!ready_.wait(lock, stop, [this] { return !waiting_.empty(); })) return std::nullopt;
    Work work = std::move(waiting_.front());
    waiting_.pop_front();
    return work;
  }

  bool Run(const Work& work) {
    simt::bounds_record = {};
    for (const auto& [kernel, blocks] : work.steps) {
      if (kernel.threads > fiber_count_) {
        fibers_ = std::make_unique<Fibers>(kernel.threads);
        fiber_count_ = kernel.threads;
      }
      if (!kernel.emulated(*fibers_, work.arguments.data(), blocks)) return false;
    }
    if (const auto [broken, excused] = simt::bounds_record; broken != nullptr && !excused) {
      std::fprintf(stderr, "gpussl: an emulated kernel broke its bound %s\n", broken);
      std::abort();
    }
    return true;
  }

  void Serve(const std::stop_token& stop) try {
    while (const auto work = Await(stop)) {
      if (!Run(*work)) failed_ = true;
    }
  } catch (const std::exception&) {
    failed_ = true;
  }

  std::unique_ptr<Fibers> fibers_;
  int fiber_count_ = 0;
  std::atomic<bool> failed_ = false;
  std::mutex mutex_;
  std::condition_variable_any ready_;
  std::deque<Work> waiting_;
  // Last, so that it ends before the rest.
  std::jthread thread_{[this](const std::stop_token& stop) { Serve(stop); }};
};

class EmulatedProcessor final : public Processor {
 public:
  EmulatedProcessor(int streams, const Limits& limits)
      : info_{.name = kEmulatorName,
              .limits = limits,
              .streams = std::min(
                  streams, std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 2,
                                      kMostStreams)),
              .is_emulator = true},
        streams_(info_.streams) {}

  [[nodiscard]] const Info& info() const override { return info_; }

  [[nodiscard]] void* Pin(size_t bytes) override {
    return memory_.emplace_back(std::max<size_t>(bytes, 1)).data();
  }
  [[nodiscard]] void* Allocate(size_t bytes) override { return Pin(bytes); }
  void Upload(void* to, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, static_cast<std::byte*>(to));
  }
  void Clear(void* at, size_t bytes) override { Wipe(at, bytes); }

  void Load(const Kernel& kernel, int /*shared_percent*/) override {
    if (ResidentBlocks(info_.limits, kernel) == 0) {
      throw DeviceError("the emulated device has no room for this kernel");
    }
  }
  void Launch(int stream, std::span<const Step> steps,
              std::span<const std::byte> arguments) override {
    streams_.at(stream).Add({{steps.begin(), steps.end()}, {arguments.begin(), arguments.end()}});
  }
  void CheckHealth(int stream) override {
    if (streams_.at(stream).failed()) throw DeviceError("the emulator failed in a kernel");
  }

 private:
  const Info info_;
  std::deque<SecretBytes> memory_;
  std::deque<Stream> streams_;  // They end before the memory goes.
};

}  // namespace

std::unique_ptr<Processor> OpenEmulatedProcessor(int streams, const Limits& limits) {
  return std::make_unique<EmulatedProcessor>(streams, limits);
}

}  // namespace gpussl
