// A client's own limits, on a channel that no scheduler reads.
#include "batching/calls/client/link.h"

#include <gtest/gtest.h>
#include <malloc.h>
#include <sys/eventfd.h>

#include <deque>
#include <map>
#include <random>
#include <set>
#include <thread>

#include "batching/calls/executors/endpoint.h"
#include "batching/common/system/mapping.h"
#include "tests/support/keys.h"

namespace gpussl::test {
namespace {

class LinkTest : public testing::Test {
 protected:
  LinkTest() { board_->width = 1; }

  // Submit returns why not, and otherwise plays a scheduler that returns every slot at once.
  std::optional<CpuReason> Submit(Key& key) {
    const auto result = link_.Submit(key, source_, request_, nullptr, Clock::now());
    if (const auto* reason = std::get_if<CpuReason>(&result)) return *reason;
    link_.Abandon(std::get<Link::Ticket>(result));
    for (Slot& slot : std::span(channel_->slots).first(4)) slot.state = kReturned;
    return std::nullopt;
  }

  const Mapping<Board> board_{Sharing::kThisProcess, Access::kRead};
  const Mapping<Channel> channel_{Sharing::kThisProcess, Access::kReadWrite};
  const Link::Ends ends_ = {*board_, *channel_, ReportIn(*channel_)};
  Link link_{ends_, {.deadline = 1s}};
  const KeyNumbers numbers_ = RawKey::OfSize(512).numbers();
  const DeviceKey source_ = {sizeof(rsa::PrivateKey),
                             [this](std::span<uint8_t> to) { CopyKey(numbers_, to); }};
  const Bytes input_ = Bytes(64, 1);
  const Request request_ = {.input = input_};
};

TEST_F(LinkTest, KeyLimitLiftsWhenAKeyIsFreed) {
  std::deque<Key> keys;
  while (keys.size() < kChannelKeys)
    ASSERT_EQ(Submit(keys.emplace_back(KindOf(numbers_))), std::nullopt);
  Key extra(KindOf(numbers_));
  EXPECT_EQ(Submit(extra), CpuReason::kKeyLimit);
  EXPECT_EQ(Submit(keys.front()), std::nullopt);
  link_.Forget(keys.back());
  EXPECT_EQ(Submit(extra), std::nullopt);
}

// Between a daemon's restarts, the program makes small objects that last.
TEST_F(LinkTest, ReplacedLinksDoNotGrowTheHeap) {
  constexpr int kRestarts = 200;
  std::vector<Bytes> lasting;
  lasting.reserve(size_t{8} * kRestarts);
  const size_t before = mallinfo2().arena;
  if (before == 0) GTEST_SKIP() << "the heap is a sanitizer's";
  for (int restart = 0; restart < kRestarts; ++restart) {
    const auto link = Link::Make(ends_, {});
    ASSERT_EQ(reinterpret_cast<uintptr_t>(link.get()) % alignof(Link), 0U);
    for (int i = 0; i < 8; ++i) lasting.emplace_back(8 + 16 * i);
  }
  EXPECT_LE(mallinfo2().arena, before + 4 * sizeof(Link));
}

// Whenever the answer comes, before the poll, in it or after it, the caller must not sleep on.
TEST_F(LinkTest, CallerThatStopsPollingIsStillWoken) {
  const auto endpoint = std::make_shared<Endpoint>(std::make_shared<Session>());
  Channel& channel = *endpoint->session().channel();
  Link link({*board_, channel, ReportIn(channel)}, {.deadline = 1h});
  const Key key(KindOf(numbers_));
  for (int round = 0; round < 300; ++round) {
    auto ticket =
        std::get<Link::Ticket>(link.Submit(key, source_, request_, nullptr, Clock::now()));
    const std::jthread scheduler([&] {
      std::this_thread::sleep_for(round * 1us);
      const Caller caller = {.slot = static_cast<uint16_t>(ticket.slot)};
      channel.slots[ticket.slot].outcome = Outcome::kDone;
      endpoint->Notify(caller);
    });
    std::ignore = link.Poll(ticket, Clock::now() + 150us);
    link.SleepUntilOver(ticket, Clock::now());
    Bytes output(64);
    ASSERT_EQ(link.Collect(ticket, output).failure, std::nullopt);
  }
}

TEST_F(LinkTest, CallDoesNotWaitOutASlowDevicesAllowanceForADaemonThatHasStopped) {
  DaemonLine line;
  line.socket.Hold(Descriptor(eventfd(0, 0)));  // It stays open, and has nothing to read.
  board_->slowest_ns = Duration(1h).count();
  const Key key(KindOf(numbers_));
  Link link({*board_, *channel_, ReportIn(*channel_), &line}, {.deadline = 1min});
  auto ticket = std::get<Link::Ticket>(link.Submit(key, source_, request_, nullptr, Clock::now()));
  for (const Duration silence : {3s, 61s}) {
    board_->heartbeat_ns = ToNanos(Clock::now() - silence);
    ticket.next_look = {};
    EXPECT_EQ(link.IsOver(ticket), silence > 1min);
  }
  Bytes output(64);
  EXPECT_EQ(link.Collect(ticket, output).failure, CpuReason::kDeadline);
}

TEST_F(LinkTest, SlotsThatJobsKeepAtHandAreNeverLost) {
  const auto pool = std::make_unique<SlotPool>(*channel_);
  std::vector<uint32_t> taken;
  while (taken.size() < kChannelSlots) taken.push_back(pool->TakeForJob().value());
  for (int i = 0; i < 1000; ++i, taken.pop_back()) pool->Free(taken.back());
  std::jthread([&] {
    while (const auto slot = pool->TakeForJob()) taken.push_back(*slot);
  }).join();
  EXPECT_EQ(std::set(taken.begin(), taken.end()).size(), kChannelSlots);
  for (const uint32_t slot : taken) pool->Free(slot);
  EXPECT_EQ(pool->in_use(), 0U);
}

// The model is a map. Freed places must not hide the keys that were put beyond them.
TEST(HandleTableTest, FindsEachKeyThroughChurnWhileNearlyFull) {
  const auto table = std::make_unique<HandleTable>();
  std::map<uint64_t, uint32_t> model;
  std::mt19937_64 random(1);
  for (uint64_t id = 1; id < 2 * kChannelKeys; ++id) {
    if (model.size() == kChannelKeys - 50) {
      const auto victim = model.lower_bound(random() % model.rbegin()->first);
      table->Unbind(victim->first);
      ASSERT_TRUE(id % 64 != 0 || !table->Find(victim->first));
      model.erase(victim);
    }
    model[id] = table->NextHandle().value();
    table->Bind(id, HandleTable::kOnDevice);
  }
  for (const auto& [id, handle] : model) ASSERT_EQ(table->Find(id).value().handle, handle);
}

TEST_F(LinkTest, AbandonedSlotsAreWipedAndReused) {
  Key key(KindOf(numbers_));
  for (uint32_t i = 0; i < 2 * kChannelSlots; ++i) ASSERT_EQ(Submit(key), std::nullopt);
  EXPECT_EQ(link_.in_flight(), 1U);
  const auto in_use = [](const Slot& slot) { return slot.bytes[0] != 0; };
  EXPECT_EQ(std::ranges::count_if(channel_->slots, in_use), 1);
}

// An output may be longer than its input, as one with a rejection seed is, or lie in the buffer.
TEST_F(LinkTest, AnAnswerThatNobodyWaitedForIsWipedWhole) {
  const Key key(KindOf(numbers_));
  for (const size_t length : {input_.size() + 32, kSlotBytes + 1}) {
    const auto ticket =
        std::get<Link::Ticket>(link_.Submit(key, source_, request_, nullptr, Clock::now()));
    link_.Abandon(ticket, /*overdue=*/true);
    const std::span<uint8_t> output = channel_->DataOf(ticket.slot, length);
    std::ranges::fill(output, 0x55);
    channel_->slots[ticket.slot].output_length = length;
    channel_->slots[ticket.slot].state = kReturned;
    board_->state = DeviceState::kReady;
    EXPECT_EQ(link_.WhyUnavailable(Clock::now()), std::nullopt);
    EXPECT_EQ(std::ranges::count(output, 0), std::ssize(output));
  }
}

}  // namespace
}  // namespace gpussl::test
