// A relay's choice of gateway, on a made-up network with a made-up clock.
#include "batching/fleet/relay/dispatcher.h"

#include <gtest/gtest.h>

#include <map>

#include "batching/calls/routing/side_choice.h"

namespace gpussl::fleet {
namespace {

// A message's bytes are its place in one of these.
std::deque<Requests> all_requests;
std::deque<Answers> all_answers;

std::string KeepRequests(Requests&& message) {
  all_requests.push_back(std::move(message));
  return std::to_string(all_requests.size() - 1);
}

std::optional<Answers> TakeAnswers(std::string_view bytes) {
  return std::move(all_answers.at(std::stoul(std::string(bytes))));
}

constexpr Transport kTransport = {.format_requests = KeepRequests, .parse_answers = TakeAnswers};

struct FakeGateway final : Stream {
  void Read() override {}
  void Write(std::string message) override { inbox.push_back(all_requests[std::stoul(message)]); }
  void Close(Ending /*ending*/, const std::string& /*cause*/) override {}

  std::deque<Requests> inbox;
  std::vector<WireRequest> waiting;
  bool is_dialled = false, is_silent = false, has_hung_daemon = false;
  RemoteResult result = RemoteResult::kDone;
  KeyPage page;
  int asked = 0, pings = 0;
};

class DispatcherTest : public testing::Test, public Dialler {
 protected:
  DispatcherTest() { Pass(200ms); }

  std::optional<Event> Next(Duration /*timeout*/) override { return std::nullopt; }
  void Kick() override {}
  std::shared_ptr<Stream> Dial(const std::string& address, const Credentials& /*own*/) override {
    gateways_.at(address)->is_dialled = true;
    return gateways_.at(address);
  }

  FakeGateway& gateway(const char* address) { return *gateways_.at(address); }
  void End(const char* address) {
    gateway(address).is_silent = true;
    dispatcher_.Take({Event::Kind::kClosed, gateways_.at(address), "Connection reset"}, now_);
  }

  void Ask(Duration wait = 3s, Action action = Action::kSign) {
    dispatcher_.Add({.key = key_, .action = action, .wait = wait, .deadline = now_ + wait}, now_);
    dispatcher_.Flush();
  }

  // Each step is a millisecond, in which a gateway answers all that it has.
  void Pass(Duration time) {
    for (const Time end = now_ + time; now_ < end;) {
      now_ += 1ms;
      for (const auto& [address, each] : gateways_) Serve(each);
      if (now_.time_since_epoch() % 10ms == 0ns) {
        for (Uplink& uplink : dispatcher_.uplinks()) {
          uplink.Tick(now_, dispatcher_.size() != 0, *this, {});
        }
        dispatcher_.Review(now_);
      }
      dispatcher_.Flush();
    }
  }

  Duration UntilAnswered() {
    const Time start = now_;
    while (dispatcher_.size() != 0) Pass(1ms);
    return now_ - start;
  }

  std::vector<WireAnswer> answers_;

 private:
  void Serve(const std::shared_ptr<FakeGateway>& each) {
    if (each->is_silent) return;
    if (std::exchange(each->is_dialled, false))
      dispatcher_.Take({Event::Kind::kOpened, each}, now_);
    Answers reply;
    for (const Requests& message : std::exchange(each->inbox, {})) {
      reply.pong |= message.ping;
      each->pings += message.ping ? 1 : 0;
      each->asked += static_cast<int>(message.requests.size());
      each->waiting.insert(each->waiting.end(), message.requests.begin(), message.requests.end());
      dispatcher_.Take({Event::Kind::kWritten, each}, now_);
    }
    for (; !each->has_hung_daemon && !each->waiting.empty(); each->waiting.pop_back()) {
      reply.answers.push_back({each->waiting.back().id, each->result, "", "its cause", 0,
                               std::make_unique<KeyPage>(each->page)});
    }
    if (!reply.pong && reply.answers.empty()) return;
    all_answers.push_back(std::move(reply));
    dispatcher_.Take({Event::Kind::kMessage, each, std::to_string(all_answers.size() - 1)}, now_);
  }

  const std::shared_ptr<RemoteKey> key_ =
      std::make_shared<RemoteKey>(RemoteKey{.user = std::make_shared<LookedUpName>(true)});
  Time now_ = Time() + 1h;
  const std::map<std::string, std::shared_ptr<FakeGateway>> gateways_ = {
      {"a", std::make_shared<FakeGateway>()}, {"b", std::make_shared<FakeGateway>()}};
  Dispatcher dispatcher_{
      {"a", "b"},
      kTransport,
      [this](Errand& /*errand*/, WireAnswer& answer) { answers_.push_back(std::move(answer)); },
      now_};
};

TEST_F(DispatcherTest, WhatAKilledGatewayHadGoesToAnotherAtOnce) {
  Ask();
  End("a");
  EXPECT_LE(UntilAnswered(), 2ms);
  EXPECT_EQ(answers_.at(0).result, RemoteResult::kDone);
}

TEST_F(DispatcherTest, ASilentGatewayStallsOneCallForATenthOfASecondAndItsLateAnswerIsDropped) {
  gateway("a").is_silent = true;
  Ask();
  const Duration stall = UntilAnswered();
  EXPECT_GT(stall, 50ms);
  EXPECT_LT(stall, 110ms);
  Ask();
  EXPECT_EQ(UntilAnswered(), 1ms);

  gateway("a").is_silent = false;
  Pass(10ms);
  EXPECT_EQ(gateway("a").asked, 1);
  EXPECT_EQ(answers_.size(), 2);
}

TEST_F(DispatcherTest, AGatewayThatAnswersOnlyPingsIsPassedOver) {
  gateway("a").has_hung_daemon = true;
  Ask();
  EXPECT_LT(UntilAnswered(), 220ms);
  Ask();
  EXPECT_EQ(UntilAnswered(), 1ms);
  EXPECT_EQ(gateway("a").asked, 1);
}

TEST_F(DispatcherTest, ARefusalIsTriedElsewhereAndBadInputIsNot) {
  gateway("a").result = gateway("b").result = RemoteResult::kRefused;
  Ask();
  UntilAnswered();
  EXPECT_EQ(gateway("a").asked + gateway("b").asked, 2);
  EXPECT_EQ(answers_.at(0).cause, "the gateway at b says: its cause");

  gateway("a").result = gateway("b").result = RemoteResult::kBadInput;
  Ask();
  UntilAnswered();
  EXPECT_EQ(gateway("a").asked + gateway("b").asked, 3);
  EXPECT_EQ(answers_.at(1).result, RemoteResult::kBadInput);
}

TEST_F(DispatcherTest, AGatewayThatHasRefusedAKeyIsAskedLastForAWhile) {
  gateway("a").result = RemoteResult::kRefused;
  for (int i = 0; i < 5; ++i) {
    Ask();
    UntilAnswered();
  }
  EXPECT_EQ(gateway("a").asked, 1);
  EXPECT_EQ(gateway("b").asked, 5);
}

TEST_F(DispatcherTest, ARefusalWaitsForAGatewayThatHasJustGoneAndForNoOther) {
  gateway("a").result = RemoteResult::kRefused;
  End("b");
  Ask();
  Pass(300ms);
  gateway("b").is_silent = false;
  UntilAnswered();
  EXPECT_EQ(answers_.at(0).result, RemoteResult::kDone);

  End("b");
  Pass(4s);
  Ask();
  EXPECT_EQ(UntilAnswered(), 1ms);
  EXPECT_EQ(answers_.at(1).cause, "the gateway at a says: its cause. At b: Connection reset");
}

TEST_F(DispatcherTest, AListingHasEachGatewaysKeysAsFarAsAllHaveToldOfThem) {
  const auto list = [this] {
    Ask(3s, Action::kList);
    UntilAnswered();
    return *answers_.back().page;
  };
  gateway("a").page = {{{"b"}, {"d", "first"}, {"z"}}};
  gateway("b").page = {{{"a"}, {"d", "second"}}};
  EXPECT_EQ(list(), (KeyPage{{{"a"}, {"b"}, {"d", "first"}, {"z"}}}));
  gateway("b").page.has_more = true;
  EXPECT_EQ(list(), (KeyPage{{{"a"}, {"b"}, {"d", "first"}}, /*has_more=*/true}));
  End("b");
  EXPECT_EQ(list(), gateway("a").page);
}

TEST_F(DispatcherTest, AGatewayThatIsNeverSilentIsPingedAllTheSame) {
  for (int i = 0; i < 30; ++i) {
    Ask();
    Pass(100ms);
  }
  EXPECT_GE(gateway("a").pings, 3);
  EXPECT_GE(gateway("b").pings, 3);
}

TEST_F(DispatcherTest, WithNoGatewayACallWaitsItsTimeAndLaterOnesDoNot) {
  End("a");
  End("b");
  Ask(1s);
  EXPECT_EQ(UntilAnswered(), 1s);
  EXPECT_EQ(answers_.at(0).result, RemoteResult::kLate);
  Pass(1ms);
  Ask(1s);
  EXPECT_EQ(UntilAnswered(), 0s);
  EXPECT_EQ(answers_.at(1).cause,
            "no gateway is serving. At a: Connection reset; at b: Connection reset");
}

// RemoteShare makes calls one after another, and returns the share that went to a gateway.
double RemoteShare(SideChoice& side, Time& now, Duration here, Duration remote) {
  constexpr int kCalls = 2000;
  int remote_calls = 0;
  for (int i = 0; i < kCalls; ++i) {
    const bool is_remote = side.PrefersRemote(now, /*in_job=*/false);
    is_remote ? side.RecordRemote(remote) : side.RecordHere(here);
    now += is_remote ? remote : here;
    remote_calls += is_remote ? 1 : 0;
  }
  return remote_calls / double{kCalls};
}

TEST(SideChoiceTest, TheQuickerSideHasTheCallsAndLosesThemWhenItSlows) {
  SideChoice side;
  Time now = Time() + 1h;
  EXPECT_GT(RemoteShare(side, now, 4ms, 1ms), 0.98);
  EXPECT_LT(RemoteShare(side, now, 4ms, 9ms), 0.02);
  EXPECT_GT(RemoteShare(side, now, 4ms, 1ms), 0.7);
  side.RecordFailure(now, /*is_refusal=*/true);
  EXPECT_EQ(RemoteShare(side, now, 4ms, 1ms), 0);
}

}  // namespace
}  // namespace gpussl::fleet
