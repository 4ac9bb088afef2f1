// What a process holds once, however many library contexts load gpussl, and what becomes of it at
// a fork and at exit.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "batching/calls/client/offloader.h"
#include "batching/calls/client/quiet_spell.h"
#include "batching/common/stats/counters.h"

namespace gpussl {

// Nothing here is ever destroyed: other threads may be in a call while the process exits. A forked
// child leaves its parent's Process untouched, locks and all, and starts a new one.
class Process {
 public:
  // The first call must come before any fork whose children should share one embedded device, or
  // OpenSSL's heap.
  static Process& Current();
  [[nodiscard]] bool is_current() const;
  // Unlike its address, its serial tells a Process from those of its siblings.
  [[nodiscard]] uint64_t serial() const { return serial_; }
  [[nodiscard]] static bool IsCurrent(uint64_t serial);
  // HasMemoryOf returns whether that serial is this Process's own, or an ancestor's.
  [[nodiscard]] bool HasMemoryOf(uint64_t serial) const;

  [[nodiscard]] QuietSpell& quiet_spell() { return quiet_spell_; }
  // NoteCaller counts this thread among the callers until it ends.
  void NoteCaller();
  [[nodiscard]] const CallerCount& callers() const { return callers_; }

  Offloader& OffloaderFor(const Target& target);

  [[nodiscard]] const Counters& SettledCounters();
  // Record applies `count` to the process's counters, and to the daemon's view of them.
  void Record(const Links* links, const auto& count) {
    count(counters_);
    count(links != nullptr && links->daemon ? links->daemon->report().counters : unreported_);
  }
  // HandUnreportedTo moves what was counted while there was no daemon.
  void HandUnreportedTo(Counters& report) { report.TakeAll(unreported_); }
  [[nodiscard]] std::string StatsJson();
  // AppendStatsAtExit opens the file now, while the process can still reach it, and returns why
  // it cannot, or nothing. Forked children append their own lines.
  static std::string AppendStatsAtExit(const std::string& path);

  // Of the processes forked from one parent, one at a time may hold an embedded device.
  [[nodiscard]] bool ClaimEmbeddedDevice();
  static Device OpenEmbeddedDevice(int number);
  // Tests put a faulty device in OpenDevice's place.
  static void SetDeviceOpener(Device (*open)(int));

 private:
  struct Entry {
    Offloader offloader;
    Entry* next;
  };

  explicit Process(const Process* parent) : parent_(parent) {}
  static void Prepare();
  static void AfterForkInChild();
  static void CallerEnds(void* process);
  static void StopEmbeddedDevices();

  const Process* const parent_;
  const uint64_t serial_ = UniqueNumber();
  QuietSpell quiet_spell_;
  CallerCount callers_ = 0;
  Counters counters_ = {};
  Counters unreported_ = {};
  std::mutex mutex_;                       // Guards additions to `entries_`.
  std::atomic<Entry*> entries_ = nullptr;  // A list that needs no lock to walk.
};

// A Gateway finds the current process's Offloader for a target, quickly and across forks.
class Gateway {
 public:
  explicit Gateway(Target target) : target_(std::move(target)) {}

  [[nodiscard]] const Target& target() const { return target_; }

  Offloader& Get() {
    Offloader* offloader = cached_;
    if (offloader == nullptr || !offloader->process().is_current()) {
      cached_ = offloader = &Process::Current().OffloaderFor(target_);
    }
    return *offloader;
  }

 private:
  const Target target_;
  std::atomic<Offloader*> cached_ = nullptr;
};

}  // namespace gpussl
