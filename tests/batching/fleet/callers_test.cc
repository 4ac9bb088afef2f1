// What a relay makes of its clients' requests, however many and however wrong.
#include "batching/fleet/relay/callers.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <random>

#include "batching/calls/channel/remote.h"
#include "batching/common/system/unix_socket.h"
#include "batching/fleet/weight.h"

namespace gpussl::fleet {
namespace {

class CallersTest : public testing::Test {
 protected:
  struct Client {
    [[nodiscard]] Slot& slot(uint32_t index) const { return session->channel()->slots[index]; }

    std::shared_ptr<Session> session;
    Descriptor socket;
  };

  Client Connect(const std::shared_ptr<UserShare>& user) {
    Descriptor unused(socket(AF_UNIX, SOCK_SEQPACKET, 0), "socket");
    const auto session = std::make_shared<Session>(std::move(unused), user, cpu_set_t(), false);
    Client client = {session, callers_.Attach(session)};
    callers_.Bind(*session, 0, {}, {}, nullptr, Clock::now());
    return client;
  }

  void Ask(const Client& client, uint16_t index, uint32_t length) {
    client.slot(index).length = length;
    client.slot(index).state = kWaiting;
    ASSERT_TRUE(SendMessage(client.socket.get(), RelayMessage{.count = 1, .slots = {index}}));
    callers_.Attend(Clock::now());
  }

  void AnswerAll() {
    for (Errand& errand : std::exchange(errands_, {})) {
      WireAnswer answer = {.result = RemoteResult::kDone, .output = "signature"};
      callers_.Answer(errand, answer);
    }
  }

  static std::shared_ptr<UserShare> NewUser() { return std::make_shared<UserShare>(1000); }

  std::vector<Errand> errands_;
  Callers callers_{std::make_shared<Ledger>(),
                   [this](Errand errand) { errands_.push_back(std::move(errand)); }, [] {}};
};

TEST_F(CallersTest, OneUserHasHalfOfTheQueueAndIsThenRefusedAtOnce) {
  const Client flood = Connect(NewUser());
  constexpr uint32_t kLength = 3 * 4096;
  constexpr auto kRoom = static_cast<uint16_t>(kMostForOneUser / WeightOf(kLength));
  for (uint16_t i = 0; i <= kRoom; ++i) Ask(flood, i, kLength);
  EXPECT_EQ(errands_.size(), kRoom);
  EXPECT_EQ(flood.slot(kRoom).state, kReturned);
  EXPECT_EQ(flood.slot(kRoom).outcome, Outcome::kBusy);

  Ask(Connect(NewUser()), 0, kLength);
  EXPECT_EQ(errands_.size(), kRoom + 1);
  AnswerAll();
  Ask(flood, 0, kLength);
  EXPECT_EQ(errands_.size(), 1);
}

TEST_F(CallersTest, AClientThatWritesAnythingEndsAloneAndLeavesNoWeight) {
  std::mt19937 random(23);
  const auto pick = [&random](std::initializer_list<uint32_t> values) {
    return values.begin()[random() % values.size()];
  };
  const std::shared_ptr<UserShare> user = NewUser();
  const Client good = Connect(user);
  size_t taken = 0;
  for (int round = 0; round < 100; ++round) {
    const Client bad = Connect(user);
    while (!bad.session->ended()) {
      RelayMessage message = {pick({0, UINT32_MAX}), pick({0, 1, 1, 2, 2, 3, 124, 125, ~0U})};
      for (uint16_t& index : message.slots) {
        index = static_cast<uint16_t>(random() % 16 == 0 ? random() : random() % 64);
        Slot& slot = bad.slot(index % 64);
        slot.key = random() % 16 == 0 ? pick({1, kChannelKeys, UINT32_MAX}) : 0;
        slot.length = pick({0, 32, kSlotBytes + 1, kBufferBytes + 1, (4 << 20) + 1, UINT32_MAX});
        slot.state = pick({kWaiting, kWaiting, kReturned, UINT32_MAX});
      }
      send(bad.socket.get(), &message, random() % 16 == 0 ? 9 : sizeof(message), MSG_NOSIGNAL);
      callers_.Attend(Clock::now());
    }
    for (const Errand& errand : errands_) EXPECT_LE(errand.input.size(), kLongestRemoteInput);
    taken += errands_.size();
    AnswerAll();
    callers_.Sweep();
  }
  EXPECT_GT(taken, 100);
  Ask(good, 0, 32);
  ASSERT_EQ(errands_.size(), 1);
  EXPECT_EQ(*errands_[0].line->weight, 1);
  AnswerAll();
  EXPECT_EQ(good.slot(0).outcome, Outcome::kDone);
}

}  // namespace
}  // namespace gpussl::fleet
