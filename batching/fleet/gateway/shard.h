// One of a gateway's threads, with its streams and its own session with the daemon.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <unordered_map>

#include "batching/fleet/gateway/workshop.h"

namespace gpussl::fleet {

// What all shards share.
struct Premises {
  const Transport& transport;
  Roll& roll;
  const Doorway& doorway;
  Target daemon;
  int workers;  // Of each shard.
  bool has_spare_cores;
  std::atomic<int> pollers = 0;  // Shards that are looking at the network without sleeping on it.
  std::atomic<bool> is_stopping = false;
  std::atomic<int64_t> expires = 0;  // The gateway's identity.
};

// A Shard starts its thread, and lasts until the process ends.
class Shard {
 public:
  Shard(Premises& premises, Poller& poller);

  // Any thread may call these. Review has the shard end the streams that may not stay.
  void Review();
  [[nodiscard]] bool IsEmpty();

 private:
  [[noreturn]] void Run();
  // Rest waits a little after a turn that found nothing to do, and returns how long the next may
  // sleep on the network.
  [[nodiscard]] Duration Rest(std::unique_lock<std::mutex>& lock, Time now);
  void SetPolling(bool is_polling);

  // Take lets go of the lock for its slow parts.
  void Take(Event& event, std::unique_lock<std::mutex>& lock);
  void Greet(const Event& event, std::unique_lock<std::mutex>& lock);
  void Hear(const std::shared_ptr<Visitor>& visitor, Requests& message);
  void Finish(Job& job, WireAnswer answer);
  void Post(const std::shared_ptr<Visitor>& visitor, WireAnswer answer, size_t weight);
  void List(const std::shared_ptr<Visitor>& visitor);
  void Flush();
  void Send(Visitor& visitor);
  void Close(Visitor& visitor, Ending ending, const std::string& cause);
  void Tick(Time now);

  Premises& premises_;
  Poller& poller_;
  std::atomic<bool> wants_review_ = false;
  bool is_polling_ = false;

  std::mutex mutex_;  // Guards what follows.
  std::unordered_map<const Stream*, std::shared_ptr<Visitor>> visitors_;
  std::map<const Host*, std::weak_ptr<Tenant>> tenants_;
  std::vector<std::shared_ptr<Visitor>> listed_;
  size_t weight_ = 0;
  Time last_request_, last_progress_, next_tick_;
  Workshop workshop_;
};

}  // namespace gpussl::fleet
