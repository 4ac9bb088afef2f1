#include "batching/fleet/relay/uplink.h"

#include <algorithm>

#include "batching/common/system/event_log.h"
#include "batching/common/system/say.h"

namespace gpussl::fleet {
namespace {

// A gateway answers a ping at once, however much work it has. One that does not is passed over, and
// what it has is sent to another, until it speaks again.
constexpr Duration kPingWhenBusy = 20ms;
constexpr Duration kBetweenPings = 1s;
constexpr Duration kPatienceWithAPing = 60ms;  // Beyond a few round trips.
constexpr Duration kLongestSilence = 5s;
// A lookup may be slow, and gRPC tries a name's addresses in turn. It gives up sooner by itself.
constexpr Duration kLongestDial = 40s;

constexpr Duration kFirstPause = 20ms;
constexpr Duration kUsualPause = 320ms;
constexpr Duration kLongestPause = 2s;
constexpr int kFailuresForLongestPause = 40;

constexpr size_t kLongestCause = 400;
constexpr size_t kKeysToSearch = 8;  // A key that is further back is only named again.

std::string Told(const std::string& text) { return Printable(text.substr(0, kLongestCause)); }

// gRPC's own words before this say only that it tried every address.
std::string WithoutPreamble(const std::string& cause) {
  constexpr std::string_view kMark = "last error: ";
  const size_t mark = cause.find(kMark);
  if (mark == std::string::npos) return cause.empty() ? "it has ended the stream" : cause;
  const size_t code_end = cause.find(": ", mark + kMark.size());
  return cause.substr(code_end != std::string::npos ? code_end + 2 : mark + kMark.size());
}

// An estimate falls quickly, since a first measure includes setting things up.
void Blend(Duration& estimate, Duration sample) {
  estimate += (sample - estimate) / (estimate == 0ns ? 1 : sample < estimate ? 2 : 8);
}

uint32_t PlaceOf(const RemoteKey& key, Action action, std::vector<KeyUse>& keys) {
  const std::string_view fingerprint(reinterpret_cast<const char*>(key.tag.fingerprint.data()),
                                     action == Action::kList ? 0 : key.tag.fingerprint.size());
  for (size_t place = keys.size() - std::min(keys.size(), kKeysToSearch); place < keys.size();
       ++place) {
    const KeyUse& use = keys[place];
    if (use.fingerprint == fingerprint && use.name == key.tag.name() &&
        use.user == key.user->text) {
      return static_cast<uint32_t>(place);
    }
  }
  keys.push_back({key.user->text, std::string(key.tag.name()), std::string(fingerprint)});
  return static_cast<uint32_t>(keys.size() - 1);
}

}  // namespace

Uplink::~Uplink() {
  if (stream_) stream_->Close(Ending::kStopping, "");
}

bool Uplink::IsSilent(Time now) const {
  return pinged_ && now - std::max(*pinged_, last_heard_) > kPatienceWithAPing + 4 * round_trip_;
}

bool Uplink::IsUsable(Time now) const { return is_greeted_ && problem_.empty() && !IsSilent(now); }

std::string Uplink::WhyUnusable(Time now) const {
  if (!is_greeted_ && !diagnosis_.empty()) return diagnosis_;
  return is_greeted_ && IsSilent(now) ? "it has stopped answering" : problem_;
}

Duration Uplink::Cost(Time now) const {
  return std::max<Duration>(latency_, outstanding_ != 0 ? now - last_progress_ : 0ns);
}

void Uplink::Tick(Time now, bool is_busy, Dialler& dialler, const Credentials& credentials) {
  const Duration silence = now - std::max(last_heard_, pinged_.value_or(Time()));
  if (stream_ && (is_open_ ? pinged_ && silence > kLongestSilence : silence > kLongestDial)) {
    Drop(is_greeted_ ? "it has stopped answering" : "it does not answer", now);
  }
  if (!stream_ && now >= next_dial_) {
    stream_ = dialler.Dial(address_, credentials);
    last_heard_ = now;
  }
  const bool is_watched = is_busy && (outstanding_ != 0 || !problem_.empty());
  const bool is_due = now - last_ping_ >= kBetweenPings ||
                      (is_watched && now - std::max(last_heard_, last_progress_) >= kPingWhenBusy);
  if (is_open_ && !pinged_ && is_due) Ping(now);
}

void Uplink::Ping(Time now) {
  if (outbox_.empty()) {
    outbox_.emplace_back();
    last_bytes_ = 0;
  }
  outbox_.front().ping = true;
  outbox_.front().round_trip_us = static_cast<uint32_t>(round_trip_ / 1us);
  pinged_ = last_ping_ = now;
  Flush();
}

std::vector<WireAnswer> Uplink::Take(const Event& event, Time now) {
  switch (event.kind) {
    case Event::Kind::kOpened:
      is_open_ = true;
      stream_->Read();
      Ping(now);
      break;
    case Event::Kind::kWritten:
      is_writing_ = false;
      break;
    case Event::Kind::kMessage:
      if (std::optional<Answers> answers = transport_.parse_answers(event.bytes)) {
        stream_->Read();
        return Hear(std::move(*answers), now);
      }
      Drop("it sent a message that is not valid", now);
      break;
    default:
      // Only a connection that TLS has accepted ends with the gateway's own words.
      wants_diagnosis_ = !is_open_;
      if (is_open_) diagnosis_.clear();
      Drop(Told(WithoutPreamble(event.bytes)), now);
  }
  return {};
}

std::vector<WireAnswer> Uplink::Hear(Answers answers, Time now) {
  std::string problem = Told(answers.problem);
  if (!is_greeted_ || problem != problem_) {
    LogEvent("gateways", "the gateway at " + address_ +
                             (problem.empty() ? " is serving" : " is not serving: " + problem));
  }
  problem_ = std::move(problem);
  diagnosis_.clear();
  is_greeted_ = true;
  failures_ = 0;
  if (answers.pong && pinged_) {
    expires_ = answers.expires;
    Blend(round_trip_, now - *std::exchange(pinged_, std::nullopt));
    // A gateway that was slow, and so has had no work, gets another try.
    if (outstanding_ == 0) Blend(latency_, round_trip_);
  }
  last_heard_ = now;
  if (!answers.answers.empty()) last_progress_ = now;
  outstanding_ -= std::min(outstanding_, answers.answers.size());
  for (WireAnswer& answer : answers.answers) {
    if (answer.is_counted()) ++results_[static_cast<size_t>(answer.result)];
    if (answer.result != RemoteResult::kDone) last_failure_ = answer.cause = Told(answer.cause);
  }
  return std::move(answers.answers);
}

void Uplink::Drop(const std::string& why, Time now) {
  if (is_greeted_ || (why != problem_ && !wants_diagnosis_)) {
    LogEvent("gateways", "cannot use the gateway at " + address_ + ": " + why);
  }
  Redial(now);
  problem_ = why;
  const Duration pause = failures_ >= kFailuresForLongestPause
                             ? kLongestPause
                             : std::min(kFirstPause * (1 << std::min(failures_, 8)), kUsualPause);
  failures_ = std::min(failures_ + 1, kFailuresForLongestPause);
  // The clock's last digits keep relays that lost a gateway together from returning together.
  next_dial_ = now + pause / 2 + pause * (ToNanos(now) % 1021) / 1021;
}

void Uplink::Redial(Time now) {
  if (stream_) std::exchange(stream_, nullptr)->Close(Ending::kStopping, "");
  is_open_ = is_greeted_ = is_writing_ = false;
  outbox_.clear();
  outstanding_ = 0;
  pinged_.reset();
  problem_ = "connecting";
  next_dial_ = now;
}

void Uplink::SetDiagnosis(std::string diagnosis) {
  wants_diagnosis_ = false;
  if (is_greeted_) return;
  diagnosis_ = std::move(diagnosis);
  LogEvent("gateways", "cannot use the gateway at " + address_ + ": " + WhyUnusable(Time()));
}

void Uplink::Add(uint64_t id, const Errand& errand, Time now) {
  if (outbox_.empty() || outbox_.back().requests.size() >= kUsualCount ||
      (last_bytes_ != 0 && last_bytes_ + errand.input.size() > kUsualBytes)) {
    outbox_.emplace_back();
    last_bytes_ = 0;
  }
  Requests& message = outbox_.back();
  const auto patience = static_cast<uint32_t>(std::max<int64_t>((errand.deadline - now) / 1ms, 1));
  message.requests.push_back({id, PlaceOf(*errand.key, errand.action, message.keys), errand.action,
                              errand.variant, errand.input, patience});
  last_bytes_ += errand.input.size();
  if (outstanding_++ == 0) last_progress_ = now;
}

// What arrives during a write leaves together after it, so messages grow with the load.
void Uplink::Flush() {
  if (!is_open_ || is_writing_ || outbox_.empty()) return;
  stream_->Write(transport_.format_requests(std::move(outbox_.front())));
  is_writing_ = true;
  outbox_.pop_front();
}

void Uplink::Learn(Duration took) { Blend(latency_, took); }

void Uplink::Describe(Time now, FleetPeer& peer) const {
  SetText(peer.name, address_);
  SetText(peer.problem, WhyUnusable(now));
  SetText(peer.last_failure, last_failure_);
  peer.expires = expires_;
  peer.connections = is_greeted_ ? 1 : 0;
  peer.round_trip_us = static_cast<uint32_t>(round_trip_ / 1us);
  peer.in_flight = static_cast<uint32_t>(outstanding_);
  peer.results = results_;
}

}  // namespace gpussl::fleet
