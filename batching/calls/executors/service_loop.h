// What a scheduler's thread does: reads the channels, launches, wakes callers, and sleeps.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "batching/calls/executors/bulk_launcher.h"
#include "batching/calls/executors/family_starter.h"
#include "batching/calls/executors/scheduler.h"
#include "batching/calls/executors/signing_launcher.h"
#include "batching/calls/executors/wakers.h"

namespace gpussl {

class ServiceLoop {
 public:
  ServiceLoop(SchedulerShared& shared, Device& device, const Tuning& tuning);

  // Run returns once it has been asked to stop and nothing is in flight. After a device error it
  // goes on, refusing each request.
  void Run();

 private:
  // Turn returns whether there was anything to do.
  bool Turn(Time now);
  bool Admit(Time now);
  bool AdmitFrom(Endpoint& endpoint, Time now);
  [[nodiscard]] bool MayAdmitFrom(const Endpoint& endpoint) const;
  void AcceptArrivals();
  void AddLaunchers();
  void ReadAlarms(EpollSet<Endpoint>& poller);
  void End(Endpoint& endpoint, const char* offence = nullptr);
  void Publish(Time now);
  void Dispatch(Pending&& request);
  bool WipeOneUnusedKey();
  void EachLauncher(const auto& visit) {
    for (const std::unique_ptr<SigningLauncher>& launcher : signing_) {
      if (launcher) visit(*launcher);
    }
    visit(bulk_);
  }
  [[nodiscard]] size_t queued() const;
  [[nodiscard]] size_t backlog() const;

  void NotePollers(Time now);
  void Rest(Time now);
  void Idle(Time now);
  [[nodiscard]] bool IsDeserted() const {
    return shared_.callers != nullptr && *shared_.callers == 0;
  }
  [[nodiscard]] bool HasNews() const;
  void Sleep(std::optional<Duration> limit);

  SchedulerShared& shared_;
  Board& board_;
  SigningKernels kernels_;
  FamilyStarter starter_;
  const uint32_t client_share_;
  std::vector<Caller> answered_;
  std::vector<std::unique_ptr<SigningLauncher>> signing_;  // One for each of `kernels_`.
  BulkLauncher bulk_;
  Wakers wakers_;
  std::vector<std::shared_ptr<Endpoint>> endpoints_;
  bool failed_ = false;
  bool stopping_ = false;
  std::optional<Time> deserted_since_;
  bool some_ended_ = false;
  Time next_alarm_read_;
  Time last_launch_, last_answer_;
  Time last_poller_,
      last_poller_here_;     // When one was answered: on any core, and on this thread's.
  Duration oversleep_ = {};  // How late this thread usually wakes.
};

}  // namespace gpussl
