#include "cuda/emulator/emulator_bulk_device.h"

#include <algorithm>
#include <future>
#include <map>
#include <mutex>
#include <numeric>

#include "cuda/base/secret_pages.h"
#include "cuda/bulk/bookkeeping.h"
#include "cuda/bulk/serial.h"
#include "cuda/device/bulk_secrets.h"
#include "cuda/device/carver.h"
#include "cuda/device/device.h"

namespace gpussl {
namespace {

using bulk::Memory;

// The threads of these kernels do not cooperate, so a loop stands for a grid. It runs backwards, so
// that a kernel which relied on their order would fail here.
void Grid(void (*thread)(const bulk::Workspace&, uint32_t), const bulk::Workspace& work,
          uint32_t threads) {
  while (threads != 0) thread(work, --threads);
}

void CopyAll(std::span<const bulk::Move> moves) {
  constexpr uint32_t kThreads = 16;
  for (const bulk::Move& move : moves) {
    for (uint32_t thread = 0; thread < kThreads; ++thread) bulk::CopyShare(move, thread, kThreads);
  }
}

void RunLaunch(const bulk::Lane& lane, bulk::Workspace work, const bulk::Launch& launch) {
  const bulk::Counts counts = work.counts = launch.counts;
  std::copy_n(lane.tasks.begin(), counts.tasks, work.tasks);
  std::copy_n(lane.keys.begin(), counts.keys, work.keys);
  CopyAll(lane.moves_in.first(launch.moves_in));

  Grid(bulk::Prepare, work, counts.tasks);
  std::partial_sort_copy(work.ranks, work.ranks + counts.tasks, work.order,
                         work.order + counts.tasks);
  std::exclusive_scan(work.units, work.units + counts.tasks, work.first_unit, 0U);
  Grid(bulk::RunSerial, work, counts.serial_tasks);
  Grid(bulk::RunParallel, work, counts.units);
  Grid(bulk::Conclude, work, counts.tasks);

  CopyAll(lane.moves_out.first(launch.moves_out));
  for (const bulk::Move& used : bulk::SecretsOf(lane, work, launch)) Wipe(used.to, used.bytes);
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
  explicit BulkEmulator(const bulk::Shape& shape) : streams_(shape.lanes) {
    CreateLanes(shape);
    for (int i = 0; i < shape.lanes; ++i) {
      streams_[i].memory =
          bulk::Carver::AllocateFor(*this, Memory::kDevice, [&](bulk::Carver& carver) {
            streams_[i].work = bulk::CarveWorkspace(carver, shape.tasks, lanes()[i].results.data());
          });
    }
    Calibrate();
  }

  [[nodiscard]] std::string name() const override { return kEmulatorName; }
  [[nodiscard]] int width() const override { return 1; }

  void Start(int lane, const bulk::Launch& launch) override try {
    streams_[lane].running = std::async(std::launch::async, RunLaunch, std::cref(lanes()[lane]),
                                        streams_[lane].work, launch);
  } catch (const std::system_error& error) {
    throw DeviceError(std::string("the emulator has no thread for a launch: ") + error.what());
  }

  [[nodiscard]] bool IsDone(int lane) override {
    std::future<void>& running = streams_[lane].running;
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
  std::vector<Stream> streams_;
};

}  // namespace

std::unique_ptr<BulkDevice> OpenBulkEmulator(const bulk::Shape& shape) {
  return std::make_unique<BulkEmulator>(shape);
}

}  // namespace gpussl
