// One of a gateway's sessions with the daemon that has the keys.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "batching/calls/client/daemon_connector.h"
#include "batching/fleet/gateway/job.h"

namespace gpussl::fleet {

// The shard's thread keeps jobs in flight on the device. What blocks, the loading of a key and the
// daemon's CPU, is for a few workers. Every method needs the shard's mutex. A Workshop lasts until
// the process ends.
class Workshop {
 public:
  struct Shard {
    std::mutex& mutex;
    // `finish` is called once for each job. A worker then calls `flush`, or `kick` if it has left
    // work for the shard's thread.
    std::function<void(Job&, WireAnswer)> finish;
    std::function<void()> flush, kick;
  };

  Workshop(const Target& target, int workers, Shard shard);

  // problem is empty while there is a session.
  [[nodiscard]] const std::string& problem() const { return problem_; }
  [[nodiscard]] const Jobs& flights() const { return flights_; }
  [[nodiscard]] bool has_busy_workers() const { return busy_workers_ != 0; }

  // Find returns null unless that key is open.
  [[nodiscard]] std::shared_ptr<OpenKey> Find(const Wanted& wanted);
  // Add takes all the jobs.
  void Add(Jobs& jobs);
  // Turn collects and launches, and returns whether there was anything to do.
  bool Turn(Time now);
  // Tick connects again if it must.
  void Tick();

 private:
  using Cache = std::list<std::pair<std::string, std::shared_ptr<OpenKey>>>;

  void Remember(const Wanted& wanted, const std::shared_ptr<OpenKey>& open);
  [[nodiscard]] bool Collect(Time now);
  void Land(Jobs::iterator job, Time now);
  [[nodiscard]] bool Launch(Time now);
  void PutToWorkers(Jobs& from, Jobs::iterator job);
  // Dismiss finishes a job that is not to be begun, and returns whether it has.
  [[nodiscard]] bool Dismiss(Job& job, Time now) const;

  [[noreturn]] void Work();
  // Do takes a list of one job, and lets go of the lock while it waits.
  void Do(Jobs& one, std::unique_lock<std::mutex>& lock);

  const Target target_;
  const Shard shard_;
  DaemonConnector connector_{target_};
  std::shared_ptr<Link> link_;
  std::string problem_ = "the gateway is starting";
  std::string logged_problem_;
  Time last_served_ = Clock::now();

  Cache cache_;  // The most recently used is first.
  std::unordered_map<std::string_view, Cache::iterator> places_;

  FairQueue for_device_{kForDevice}, for_workers_{kForWorkers};
  Jobs flights_;
  Time next_full_look_;
  std::condition_variable work_;
  int busy_workers_ = 0;
};

}  // namespace gpussl::fleet
