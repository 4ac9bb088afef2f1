#include "cuda/emulator/emulator_bulk_device.h"

#include <algorithm>
#include <future>
#include <map>
#include <mutex>
#include <numeric>

#include "cuda/base/secret_pages.h"
#include "cuda/bulk/bookkeeping.h"
#include "cuda/bulk/serial.h"
#include "cuda/device/bulk_sequence.h"
#include "cuda/device/carver.h"
#include "cuda/device/device.h"

namespace gpussl {
namespace {

using bulk::Memory;

// RunSequence's steps, each done at once.
struct Steps {
  static void Upload(const bulk::Move& move) { std::memcpy(move.to, move.from, move.bytes); }

  static void CopyAll(std::span<const bulk::Move> moves) {
    constexpr uint32_t kThreads = 16;
    for (const bulk::Move& move : moves) {
      for (uint32_t i = 0; i < kThreads; ++i) bulk::CopyShare(move, i, kThreads);
    }
  }

  // The threads of these kernels do not cooperate, so a loop stands for a grid. It runs backwards,
  // so that a kernel which relied on their order would fail here.
  static void Run(bulk::Kernel kernel, const bulk::Workspace& work, uint32_t threads) {
    constexpr std::array kThreads = {bulk::Prepare, bulk::RunSerial, bulk::RunParallel,
                                     bulk::Conclude};
    while (threads != 0) kThreads.at(static_cast<size_t>(kernel))(work, --threads);
  }

  static void Sort(const bulk::Workspace& work) {
    const uint32_t count = work.counts.tasks;
    std::partial_sort_copy(work.ranks, work.ranks + count, work.order, work.order + count);
  }
  static void Scan(const bulk::Workspace& work) {
    std::exclusive_scan(work.units, work.units + work.counts.tasks, work.first_unit, 0U);
  }
  static void Wipe(const bulk::Secrets& secrets) {
    for (const bulk::Move& used : secrets) gpussl::Wipe(used.to, used.bytes);
  }
};

[[gnu::noinline]] void RunSteps(const bulk::StreamMemory& memory, const bulk::Workspace& work,
                                const bulk::Launch& launch) {
  const Steps steps;
  bulk::RunSequence(steps, memory, work, launch);
}

// What a GPU holds in registers lies on this thread's stack, which the C library keeps for reuse.
[[gnu::noinline]] void WipeStack() { const Wiped<std::array<uint8_t, 32 << 10>> below; }

void RunLaunch(const bulk::StreamMemory& memory, const bulk::Workspace& work,
               const bulk::Launch& launch) {
  RunSteps(memory, work, launch);
  WipeStack();
}

// Which of the emulator's allocations stand for which kind of memory.
struct Ledger {
  struct Entry {
    const uint8_t* start;
    Memory kind;
  };

  std::mutex mutex;
  std::map<const uint8_t*, Entry> by_end;
};

class BulkEmulator final : public BulkDevice {
 public:
  explicit BulkEmulator(const bulk::Capacity& capacity) : own_streams_(capacity.streams) {
    CreateStreams(capacity);
    for (int i = 0; i < capacity.streams; ++i) {
      own_streams_[i].memory =
          bulk::Carver::AllocateFor(*this, Memory::kDevice, [&](bulk::Carver& carver) {
            own_streams_[i].work =
                bulk::CarveWorkspace(carver, capacity.tasks, streams()[i].results.data());
          });
    }
    Calibrate();
  }

  [[nodiscard]] std::string name() const override { return kEmulatorName; }
  [[nodiscard]] int width() const override { return 1; }

  void Start(int stream, const bulk::Launch& launch) override try {
    own_streams_[stream].running =
        std::async(std::launch::async, RunLaunch, std::cref(streams()[stream]),
                   own_streams_[stream].work, launch);
  } catch (const std::system_error& error) {
    throw DeviceError(std::string("the emulator has no thread for a launch: ") + error.what());
  }

  [[nodiscard]] bool IsDone(int stream) override {
    std::future<void>& running = own_streams_[stream].running;
    if (running.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    running.get();
    return true;
  }

  [[nodiscard]] bulk::Allocation Allocate(Memory kind, size_t bytes) override {
    const auto pages = std::make_shared<SecretBytes>(bytes);
    const uint8_t* const end = pages->data() + bytes;
    bulk::Allocation allocation(pages->data(), [pages, end, ledger = ledger_](uint8_t* /*start*/) {
      const std::lock_guard lock(ledger->mutex);
      ledger->by_end.erase(end);
    });
    const std::lock_guard lock(ledger_->mutex);
    ledger_->by_end[end] = {pages->data(), kind};
    return allocation;
  }

  [[nodiscard]] Memory KindOf(const void* address) override {
    const std::lock_guard lock(ledger_->mutex);
    const auto found = ledger_->by_end.upper_bound(static_cast<const uint8_t*>(address));
    const bool inside = found != ledger_->by_end.end() && found->second.start <= address;
    return inside ? found->second.kind : Memory::kOrdinary;
  }

  void Copy(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }

 private:
  struct Stream {
    bulk::Allocation memory;
    bulk::Workspace work;
    std::future<void> running;  // Last, since its destructor waits.
  };

  const std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>();
  std::vector<Stream> own_streams_;
};

}  // namespace

std::unique_ptr<BulkDevice> OpenBulkEmulator(const bulk::Capacity& capacity) {
  return std::make_unique<BulkEmulator>(capacity);
}

}  // namespace gpussl
