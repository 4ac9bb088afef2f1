// The hosts that a gateway has admitted, and the books that it keeps of them.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <variant>

#include "batching/common/stats/counters.h"
#include "batching/fleet/gateway/doorway.h"
#include "batching/fleet/identity.h"

namespace gpussl::fleet {

inline constexpr int kMostStreamsForOneHost = 256;

// Any thread may use a Host.
class Host {
 public:
  explicit Host(std::string name) : name_(std::move(name)) {}

  [[nodiscard]] const std::string& name() const { return name_; }
  void Note(const WireAnswer& answer);
  void NoteArrival(const std::string& peer, int64_t expires);
  void Describe(FleetPeer& peer) const;

  std::atomic<int> streams = 0, in_flight = 0;
  std::atomic<uint32_t> round_trip_us = 0;  // By its own word.

 private:
  const std::string name_;
  Counts<kRemoteResults.size()> results_ = {};
  mutable std::mutex mutex_;
  std::string address_, last_failure_;
  int64_t expires_ = 0;
};

// One stream's leave to stay. It lasts until the certificate expires, or is revoked.
struct Pass {
  Pass(std::shared_ptr<Host> its_host, std::shared_ptr<Connection> its_connection);
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass();

  const std::shared_ptr<Host> host;
  const std::shared_ptr<Connection> connection;
  std::string chain;
  int64_t expires = 0;
  std::string why_void;  // It is written before the flag.
  std::atomic<bool> is_void = false;
};

struct Refusal {
  Ending ending;
  std::string cause;
};

// Any thread may use a Roll.
class Roll {
 public:
  explicit Roll(std::shared_ptr<const Identity> identity) : identity_(std::move(identity)) {}

  // Vet is for the TLS handshake, and Admit for each stream.
  [[nodiscard]] bool Vet(const std::string& chain);
  [[nodiscard]] std::variant<std::shared_ptr<Pass>, Refusal> Admit(
      const std::string& chain, const std::string& peer,
      const std::shared_ptr<Connection>& connection);
  void NoteRefused(const std::string& who, const std::string& why);

  // Obey judges every pass by a new identity, and Tick those that have expired. They return whether
  // any has become void.
  bool Obey(std::shared_ptr<const Identity> identity);
  bool Tick(Time now);

  void Describe(FleetSide& side) const;

 private:
  struct Entry {
    std::shared_ptr<Host> host;
    Time last_seen;
  };

  bool Review(bool all);

  mutable std::mutex mutex_;
  std::shared_ptr<const Identity> identity_;
  std::map<std::string, Entry> hosts_;
  std::list<std::weak_ptr<Pass>> passes_;
  uint64_t turned_away_ = 0;
  std::string last_refusal_;
};

}  // namespace gpussl::fleet
