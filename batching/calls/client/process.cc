#include "batching/calls/client/process.h"

#include <pthread.h>
#include <sys/mman.h>

#include <csignal>
#include <cstdlib>
#include <tuple>

#include "batching/calls/client/beacon.h"
#include "batching/common/devices/open.h"
#include "batching/common/stats/json_writer.h"
#include "batching/common/stats/stats_file.h"
#include "batching/common/system/cpu_quota.h"
#include "batching/common/system/exit_delay.h"
#include "batching/common/system/guest.h"

namespace gpussl {
namespace {

constinit Beacon beacon;

std::atomic<Process*> current = nullptr;
std::atomic<const Process*> inherited = nullptr;
pthread_key_t caller_key;  // Its value is the Process that has counted this thread.

// The pid that holds the family's embedded device, in a page that forks share.
std::atomic<pid_t>* device_holder = nullptr;
// CUDA does not work in the child of a process that has started it.
std::atomic<pid_t> device_started_by = 0;
std::atomic<Device (*)(int)> device_opener = OpenDevice;

struct StatsEntry {
  StatsFile file;
  StatsEntry* next;
};
std::atomic<StatsEntry*> stats_files = nullptr;

void WriteStatsFiles() noexcept try {
  const Guest guest;
  const std::string line = Process::Current().StatsJson();
  for (StatsEntry* entry = stats_files; entry != nullptr; entry = entry->next) {
    entry->file.Append(line);
  }
} catch (const std::exception&) {
  // An exiting process that is out of memory has no way to report.
}

}  // namespace

void Process::Prepare() {
  static std::once_flag once;
  std::call_once(once, [] {
    std::ignore = ProcessQuota();  // A chroot or a sandbox may follow.
    void* const page = mmap(nullptr, sizeof(*device_holder), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) throw std::bad_alloc();
    device_holder = static_cast<std::atomic<pid_t>*>(page);
    if (pthread_key_create(&caller_key, CallerEnds) != 0 ||
        pthread_atfork(nullptr, nullptr, AfterForkInChild) != 0) {
      throw std::bad_alloc();
    }
  });
}

Process& Process::Current() {
  Process* process = current;
  if (process != nullptr) return *process;
  Prepare();
  std::unique_ptr<Process> fresh(new Process(inherited));
  if (!current.compare_exchange_strong(process, fresh.get())) return *process;
  beacon.counters = &fresh->counters_;
  return *fresh.release();
}

bool Process::is_current() const { return current.load(std::memory_order_relaxed) == this; }

bool Process::IsCurrent(uint64_t serial) {
  const Process* const process = current;
  return process != nullptr && process->serial_ == serial;
}

bool Process::HasMemoryOf(uint64_t serial) const {
  const Process* each = this;
  while (each != nullptr && each->serial_ != serial) each = each->parent_;
  return each != nullptr;
}

void Process::NoteCaller() {
  if (pthread_getspecific(caller_key) != this && pthread_setspecific(caller_key, this) == 0) {
    ++callers_;
    ExitDelay::CoverThisThread();
  }
}

void Process::CallerEnds(void* process) {
  Process& self = *static_cast<Process*>(process);
  if (!self.is_current() || --self.callers_ != 0) return;
  for (Entry* entry = self.entries_; entry != nullptr; entry = entry->next) {
    entry->offloader.WakeEmbedded();
  }
}

void Process::AfterForkInChild() {
  const Guest guest;
  beacon.counters = nullptr;
  const Process* const parent = current.exchange(nullptr);
  if (parent == nullptr) return;
  inherited = parent;
  for (Entry* entry = parent->entries_; entry != nullptr; entry = entry->next) {
    entry->offloader.CloseInChild();
  }
}

Offloader& Process::OffloaderFor(const Target& target) {
  const std::lock_guard lock(mutex_);
  for (Entry* entry = entries_; entry != nullptr; entry = entry->next) {
    if (entry->offloader.target() == target) return entry->offloader;
  }
  auto* const entry = new Entry{Offloader(target, *this), entries_};
  entries_ = entry;
  return entry->offloader;
}

bool Process::ClaimEmbeddedDevice() {
  const pid_t self = getpid();
  if (device_started_by != 0) return device_started_by == self;
  pid_t holder = *device_holder;
  if (holder != 0 && holder != self && (kill(holder, 0) == 0 || errno != ESRCH)) return false;
  if (!device_holder->compare_exchange_strong(holder, self)) return false;
  if (std::atexit(StopEmbeddedDevices) != 0) throw std::bad_alloc();
  device_started_by = self;
  return true;
}

Device Process::OpenEmbeddedDevice(int number) {
  const ExitDelay delay;
  Device device = device_opener.load()(number);
  // Exit handlers run in reverse, and CUDA has just added its own.
  if (std::atexit(StopEmbeddedDevices) != 0) throw DeviceError("the process is exiting");
  return device;
}

void Process::SetDeviceOpener(Device (*open)(int)) { device_opener = open; }

void Process::StopEmbeddedDevices() {
  const Guest guest;
  const Process* const process = current;
  // A child of vfork or clone has this memory without having run the fork handler.
  if (process == nullptr || device_started_by != getpid()) return;
  for (Entry* entry = process->entries_; entry != nullptr; entry = entry->next) {
    entry->offloader.StopEmbedded();
  }
}

const Counters& Process::SettledCounters() {
  for (Entry* entry = entries_; entry != nullptr; entry = entry->next) {
    entry->offloader.SettleTallies();
  }
  return counters_;
}

std::string Process::StatsJson() {
  std::vector<Offloader::DeviceReport> devices;
  for (Entry* entry = entries_; entry != nullptr; entry = entry->next) {
    std::ranges::move(entry->offloader.Devices(), std::back_inserter(devices));
  }
  JsonWriter json;
  WriteCounters(SettledCounters(), json);
  json.Add("pid", getpid());
  json.Objects("devices", devices, [&](const Offloader::DeviceReport& device) {
    json.Add("via", device.via);
    json.Add("name", device.name);
    json.Add("state", device.state);
    json.Add("problem", device.problem);
  });
  return json.Finish();
}

std::string Process::AppendStatsAtExit(const std::string& path) {
  const std::lock_guard lock(Current().mutex_);
  StatsFile file(path);
  for (StatsEntry* entry = stats_files; entry != nullptr; entry = entry->next) {
    if (entry->file.IsSameAs(file)) return file.problem();
  }
  if (stats_files == nullptr && std::atexit(WriteStatsFiles) != 0) throw std::bad_alloc();
  stats_files = new StatsEntry{std::move(file), stats_files};
  return stats_files.load()->file.problem();
}

}  // namespace gpussl
