#include "batching/fleet/gateway/shard.h"

#include <algorithm>
#include <thread>

#include "batching/common/system/threads.h"
#include "batching/fleet/weight.h"
#include "batching/keys/stored_key.h"

namespace gpussl::fleet {
namespace {

constexpr int kEventsPerTurn = 64;
constexpr Duration kTick = 100ms;
constexpr Duration kTickWithoutDaemon = 20ms;
constexpr Duration kUsualPatience = 3s;
constexpr Duration kLongestPatience = 60s;

// A sleep and a wake-up would cost a lone caller more than all the rest, so the thread polls for a
// while after a request. With many in flight it naps, and messages grow.
constexpr Duration kLongestPoll = 2ms;
constexpr size_t kFewFlights = 32;
constexpr Duration kNap = 100us;
constexpr Duration kLongestNapping = 10ms;

// WantedOf returns null for a user, a name or a fingerprint that cannot be.
std::shared_ptr<const Wanted> WantedOf(const KeyUse& use, const Host& host) {
  auto wanted = std::make_shared<Wanted>();
  KeyTag& tag = wanted->tag;
  wanted->who = use.user + '@' + host.name();
  const bool is_cursor = use.fingerprint.empty() && (use.name.empty() || IsKeyName(use.name));
  const bool is_key = use.fingerprint.size() == tag.fingerprint.size() && IsKeyName(use.name);
  if (!IsRemoteUser(wanted->who) || (!is_cursor && !is_key)) return nullptr;
  use.name.copy(tag.text, sizeof(tag.text));
  std::ranges::copy(use.fingerprint, tag.fingerprint.begin());
  if (is_key) wanted->id = wanted->who + '/' + use.name + '/' + use.fingerprint;
  return wanted;
}

const char* WhyInvalid(const WireRequest& request, const Wanted* wanted) {
  if (request.action > Action::kList) return "this gateway knows no such operation";
  if (request.input.size() > kLongestRemoteInput) return "an input may have 4 MiB at most";
  if (wanted == nullptr || wanted->id.empty() != (request.action == Action::kList)) {
    return "the user's name, the key's name or the fingerprint cannot be right";
  }
  return nullptr;
}

}  // namespace

Shard::Shard(Premises& premises, Poller& poller)
    : premises_(premises),
      poller_(poller),
      workshop_(premises.daemon, premises.workers,
                {mutex_, std::bind_front(&Shard::Finish, this), [this] { Flush(); },
                 [&poller] { poller.Kick(); }}) {
  StartThread("gpussl-gateway", [this] { Run(); }).detach();
}

void Shard::Review() {
  wants_review_ = true;
  poller_.Kick();
}

bool Shard::IsEmpty() {
  const std::lock_guard lock(mutex_);
  return visitors_.empty();
}

void Shard::Run() {
  for (Duration timeout = 0s;;) {
    std::optional<Event> event = poller_.Next(timeout);
    bool has_worked = event.has_value();
    std::unique_lock lock(mutex_);
    for (int count = 1; event; ++count) {
      Take(*event, lock);
      // A lone request should not wait for another look at the network.
      if (count == kEventsPerTurn || (event->kind == Event::Kind::kMessage && weight_ <= 1)) break;
      lock.unlock();
      event = poller_.Next(0s);
      lock.lock();
    }
    const Time now = Clock::now();
    if (now >= next_tick_ || wants_review_.exchange(false)) Tick(now);
    if (workshop_.Turn(now)) {
      has_worked = true;
      last_progress_ = now;
    }
    Flush();
    timeout = has_worked ? 0s : Rest(lock, now);
  }
}

Duration Shard::Rest(std::unique_lock<std::mutex>& lock, Time now) {
  const Jobs& flights = workshop_.flights();
  const bool may_poll = premises_.has_spare_cores && !workshop_.has_busy_workers();
  const bool polls = may_poll && flights.size() <= kFewFlights &&
                     now - (flights.empty() ? last_request_ : last_progress_) < kLongestPoll;
  const bool naps = !flights.empty() && now - last_progress_ < kLongestNapping;
  const Duration longest = flights.empty() ? next_tick_ - now : 1ms;
  // Only this thread takes a flight away.
  const Job* const oldest = flights.empty() ? nullptr : &flights.front();
  lock.unlock();

  SetPolling(polls);
  if (polls && oldest != nullptr) {
    std::ignore = oldest->open->link->Poll(oldest->ticket, now + 10us);
  } else if (polls) {
    sched_yield();
  } else if (naps || premises_.pollers != 0) {
    // One thread at a time reads the network for all. Were this one to sleep on it, each message
    // for the one that polls would have to wake it.
    std::this_thread::sleep_for(kNap);
  } else {
    return longest;
  }
  return 0s;
}

void Shard::SetPolling(bool is_polling) {
  if (std::exchange(is_polling_, is_polling) != is_polling)
    premises_.pollers += is_polling ? 1 : -1;
}

void Shard::Take(Event& event, std::unique_lock<std::mutex>& lock) {
  if (event.kind == Event::Kind::kOpened) return Greet(event, lock);
  const auto place = visitors_.find(event.stream.get());
  if (place == visitors_.end()) return;
  const std::shared_ptr<Visitor> visitor = place->second;
  if (event.kind == Event::Kind::kClosed) {
    Close(*visitor, Ending::kFinished, "");
    visitors_.erase(place);
    return;
  }
  List(visitor);
  if (event.kind == Event::Kind::kWritten) visitor->is_writing = false;
  if (event.kind == Event::Kind::kLastMessage) visitor->has_said_all = true;
  if (event.kind != Event::Kind::kMessage) return;

  lock.unlock();
  std::optional<Requests> message = premises_.transport.parse_requests(event.bytes);
  Wipe(event.bytes.data(), event.bytes.size());
  lock.lock();
  visitor->is_reading = false;
  if (visitor->IsGone()) return;
  if (message) return Hear(visitor, *message);
  const std::string cause = "it sent a message that is not valid, or has over " +
                            std::to_string(kMostInOneMessage) + " keys or requests";
  premises_.roll.NoteRefused(visitor->host->name(), cause);
  visitor->pass->connection->is_refused = true;
  Close(*visitor, Ending::kInvalid, "the gateway refuses this stream: " + cause);
}

void Shard::Greet(const Event& event, std::unique_lock<std::mutex>& lock) {
  lock.unlock();
  auto verdict = premises_.roll.Admit(event.bytes, event.peer, premises_.doorway.Find(event.peer));
  lock.lock();
  if (const auto* const refusal = std::get_if<Refusal>(&verdict)) {
    return event.stream->Close(refusal->ending, refusal->cause);
  }
  const auto visitor = std::make_shared<Visitor>();
  visitor->stream = event.stream;
  visitor->pass = std::get<std::shared_ptr<Pass>>(std::move(verdict));
  visitor->host = visitor->pass->host;
  std::weak_ptr<Tenant>& tenant = tenants_[visitor->host.get()];
  visitor->tenant = tenant.lock();
  if (!visitor->tenant) tenant = visitor->tenant = std::make_shared<Tenant>();
  visitors_.emplace(event.stream.get(), visitor);
  List(visitor);
}

void Shard::Hear(const std::shared_ptr<Visitor>& visitor, Requests& message) {
  Host& host = *visitor->host;
  Tenant& tenant = *visitor->tenant;
  visitor->wants_pong |= message.ping;
  if (message.round_trip_us != 0) host.round_trip_us = message.round_trip_us;
  if (message.requests.empty()) return;

  const Time now = last_request_ = Clock::now();
  std::vector<std::pair<std::shared_ptr<const Wanted>, std::shared_ptr<OpenKey>>> keys;
  for (const KeyUse& use : message.keys) {
    auto& [wanted, open] = keys.emplace_back(WantedOf(use, host), nullptr);
    if (wanted) open = workshop_.Find(*wanted);
  }
  Jobs jobs;
  for (WireRequest& request : message.requests) {
    const auto& [wanted, open] = keys[request.key];
    const size_t weight =
        request.action == Action::kList ? kListingWeight : WeightOf(request.input.size());
    const size_t most = weight_ < kMostAtAGateway ? kMostForOneHost : kAssuredToEachHost;
    if (const char* const why = WhyInvalid(request, wanted.get())) {
      Post(visitor, {request.id, RemoteResult::kBadInput, "", why}, 0);
    } else if (tenant.weight + weight > most) {
      Post(visitor,
           {request.id, RemoteResult::kBusy, "", "this host has too many requests waiting"}, 0);
    } else {
      const Duration asked = 1ms * request.patience_ms;
      const Duration patience = asked == 0s ? kUsualPatience : std::min(asked, kLongestPatience);
      jobs.push_back({visitor, std::move(request), weight, now, now + patience, wanted, open});
      tenant.weight += weight;
      weight_ += weight;
    }
  }
  visitor->jobs += jobs.size();
  host.in_flight += static_cast<int>(jobs.size());
  workshop_.Add(jobs);
}

void Shard::Finish(Job& job, WireAnswer answer) {
  --job.visitor->jobs;
  --job.visitor->host->in_flight;
  answer.id = job.wire.id;
  Wipe(job.wire.input.data(), job.wire.input.size());
  Post(job.visitor, std::move(answer), job.weight);
}

// An answer keeps its request's weight until it is sent, so a host that does not read gets no more.
void Shard::Post(const std::shared_ptr<Visitor>& visitor, WireAnswer answer, size_t weight) {
  if (visitor->IsGone()) {
    visitor->tenant->weight -= weight;
    weight_ -= weight;
    Wipe(answer.output.data(), answer.output.size());
  } else {
    visitor->host->Note(answer);
    visitor->outbox.push_back({std::move(answer), weight});
  }
  List(visitor);
}

void Shard::List(const std::shared_ptr<Visitor>& visitor) {
  if (!std::exchange(visitor->is_listed, true)) listed_.push_back(visitor);
}

void Shard::Flush() {
  for (const std::shared_ptr<Visitor>& each : listed_) {
    Visitor& visitor = *each;
    visitor.is_listed = false;
    if (!visitor.pass) continue;
    if (visitor.pass->is_void) {
      Close(visitor, Ending::kUnauthenticated, visitor.pass->why_void);
      continue;
    }
    if (!visitor.is_writing && (visitor.wants_pong || !visitor.outbox.empty())) Send(visitor);
    if (visitor.has_said_all) {
      const bool is_over = visitor.jobs == 0 && visitor.outbox.empty() && !visitor.wants_pong;
      if (is_over) Close(visitor, Ending::kFinished, "");
    } else if (!visitor.is_reading && visitor.outbox.size() <= kMostInOneMessage) {
      visitor.is_reading = true;
      visitor.stream->Read();
    }
  }
  listed_.clear();
}

// What is answered during a write leaves together after it, so messages grow with the load.
void Shard::Send(Visitor& visitor) {
  Answers message = {.pong = std::exchange(visitor.wants_pong, false),
                     .problem = workshop_.problem()};
  if (message.pong) message.expires = premises_.expires;
  message.answers.reserve(std::min(visitor.outbox.size(), kUsualCount));
  for (size_t bytes = 0;
       !visitor.outbox.empty() && message.answers.size() < kUsualCount && bytes < kUsualBytes;) {
    auto& [answer, weight] = visitor.outbox.front();
    bytes += answer.page ? kUsualBytes : answer.output.size() + answer.cause.size();
    visitor.tenant->weight -= weight;
    weight_ -= weight;
    message.answers.push_back(std::move(answer));
    visitor.outbox.pop_front();
  }
  visitor.is_writing = true;
  visitor.stream->Write(premises_.transport.format_answers(std::move(message)));
}

void Shard::Close(Visitor& visitor, Ending ending, const std::string& cause) {
  visitor.stream->Close(ending, cause);
  for (Visitor::Outgoing& each : visitor.outbox) {
    Wipe(each.answer.output.data(), each.answer.output.size());
    visitor.tenant->weight -= each.weight;
    weight_ -= each.weight;
  }
  visitor.outbox.clear();
  visitor.pass.reset();
}

void Shard::Tick(Time now) {
  workshop_.Tick();
  next_tick_ = now + (workshop_.problem().empty() ? kTick : kTickWithoutDaemon);
  std::erase_if(tenants_, [](const auto& each) { return each.second.expired(); });
  for (const auto& [stream, visitor] : visitors_) {
    if (!visitor->pass) continue;
    if (visitor->pass->is_void) List(visitor);
    if (premises_.is_stopping) Close(*visitor, Ending::kStopping, "the gateway is stopping");
  }
}

}  // namespace gpussl::fleet
