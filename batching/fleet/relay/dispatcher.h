// Chooses a gateway for each of a relay's requests, and another when that one fails.
#pragma once

#include <deque>
#include <functional>
#include <unordered_map>

#include "batching/fleet/relay/uplink.h"

namespace gpussl::fleet {

// A request changes nothing at a gateway, so it may be sent twice. The first answer counts, and a
// late one is dropped. One thread at a time may use a Dispatcher. It reads no clock.
class Dispatcher {
 public:
  // `finish` is called once for each errand. An answer that is not kDone has its cause.
  using Finish = std::function<void(Errand&, WireAnswer&)>;

  Dispatcher(const std::vector<std::string>& addresses, const Transport& transport, Finish finish,
             Time now);

  [[nodiscard]] std::deque<Uplink>& uplinks() { return uplinks_; }
  [[nodiscard]] size_t size() const { return errands_.size(); }
  // latency is that of the gateway that got the last request.
  [[nodiscard]] Duration latency() const { return uplinks_[latest_].latency(); }

  // Add returns false if the errand must wait for a Review.
  bool Add(Errand errand, Time now);
  void Take(const Event& event, Time now);
  // Review comes after the uplinks' Tick. It moves what is stuck, and ends what is late.
  void Review(Time now);
  void Flush();
  void Describe(Time now, FleetSide& side) const;

 private:
  using Errands = std::unordered_map<uint64_t, Errand>;

  [[nodiscard]] std::optional<size_t> Choose(const Errand& errand, Time now) const;
  [[nodiscard]] bool IsInGoodHands(const Errand& errand, std::optional<size_t> other,
                                   Time now) const;
  // MayReturn says whether a gateway that has not refused was usable a short while ago.
  [[nodiscard]] bool MayReturn(const Errand& errand, Time now) const;
  // Advance returns true if it has finished the errand.
  [[nodiscard]] bool Advance(uint64_t id, Errand& errand, Time now);
  void Settle(size_t from, WireAnswer& answer, Time now);
  // A listing that some gateway has answered succeeds all the same.
  void Fail(Errand& errand, RemoteResult result, std::string cause);
  [[nodiscard]] std::string Troubles(Time now) const;

  const Finish finish_;
  std::deque<Uplink> uplinks_;
  Errands errands_;
  uint64_t next_id_ = 1;
  size_t latest_ = 0;
  std::vector<Time> last_usable_;  // By gateway.
};

}  // namespace gpussl::fleet
