// A relay's stream to one gateway, and what is known of that gateway's health.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "batching/fleet/relay/errand.h"
#include "batching/fleet/transport.h"

namespace gpussl::fleet {

// One thread at a time may use an Uplink. It reads no clock.
class Uplink {
 public:
  Uplink(std::string address, const Transport& transport)
      : address_(std::move(address)), transport_(transport) {}
  Uplink(const Uplink&) = delete;
  Uplink& operator=(const Uplink&) = delete;
  ~Uplink();

  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] bool Owns(const Stream* stream) const { return stream_.get() == stream; }
  // is_connected is false once nothing that was sent can be answered.
  [[nodiscard]] bool is_connected() const { return is_greeted_; }
  [[nodiscard]] bool IsUsable(Time now) const;
  [[nodiscard]] std::string WhyUnusable(Time now) const;
  // latency is that of recent requests. Cost is what the next is expected to take.
  [[nodiscard]] Duration latency() const { return latency_; }
  [[nodiscard]] Duration Cost(Time now) const;

  // Tick connects, pings, and gives up on a stream that has been silent for long. It should come
  // every few milliseconds while the relay `is_busy`.
  void Tick(Time now, bool is_busy, Dialler& dialler, const Credentials& credentials);
  // Take returns the answers in an event of its stream.
  [[nodiscard]] std::vector<WireAnswer> Take(const Event& event, Time now);
  // Redial drops the stream, and has the next Tick make another.
  void Redial(Time now);

  // Add is for an uplink that is usable. Nothing leaves before Flush.
  void Add(uint64_t id, const Errand& errand, Time now);
  void Flush();
  // Learn takes the time of a request that was done.
  void Learn(Duration took);

  // A failed handshake tells gRPC little, so the relay looks for its cause.
  [[nodiscard]] bool wants_diagnosis() const { return wants_diagnosis_; }
  void SetDiagnosis(std::string diagnosis);
  void Describe(Time now, FleetPeer& peer) const;

 private:
  [[nodiscard]] bool IsSilent(Time now) const;
  [[nodiscard]] std::vector<WireAnswer> Hear(Answers answers, Time now);
  void Ping(Time now);
  void Drop(const std::string& why, Time now);

  const std::string address_;
  const Transport& transport_;

  std::shared_ptr<Stream> stream_;
  bool is_open_ = false, is_greeted_ = false, is_writing_ = false;
  std::string problem_ = "connecting";  // The gateway's own while it is connected.
  std::string diagnosis_;
  bool wants_diagnosis_ = false;
  Time next_dial_;
  int failures_ = 0;  // Since the last greeting.

  std::deque<Requests> outbox_;
  size_t last_bytes_ = 0;  // Of the last message there.
  size_t outstanding_ = 0;

  Time last_heard_;     // Or when it was dialled.
  Time last_progress_;  // The last answer, or the first request since there were none.
  Time last_ping_;
  std::optional<Time> pinged_;  // Until the pong.
  int64_t expires_ = 0;
  Duration round_trip_ = {}, latency_ = {};

  std::array<uint64_t, kRemoteResults.size()> results_ = {};
  std::string last_failure_;
};

}  // namespace gpussl::fleet
