// A client's own limits, on a channel that no scheduler reads.
#include "batching/calls/client/link.h"

#include <gtest/gtest.h>

#include <deque>

#include "batching/common/system/mapping.h"
#include "tests/support/keys.h"

namespace gpussl::test {
namespace {

class LinkTest : public testing::Test {
 protected:
  LinkTest() { board_->width = 1; }

  // Submit returns why not, and otherwise plays a scheduler that returns every slot at once.
  std::optional<CpuReason> Submit(Key& key) {
    const auto result = link_.Submit(key, numbers_, input_, nullptr, Clock::now());
    if (const auto* reason = std::get_if<CpuReason>(&result)) return *reason;
    link_.Abandon(std::get<Link::Ticket>(result));
    for (Slot& slot : std::span(channel_->slots).first(4)) slot.state = kReturned;
    return std::nullopt;
  }

  const Mapping<Board> board_{Sharing::kThisProcess, Access::kRead};
  const Mapping<Channel> channel_{Sharing::kThisProcess, Access::kReadWrite};
  Link link_{{*board_, *channel_, -1, -1, nullptr}, 0, 1s};
  const KeyNumbers numbers_ = RawKey::OfSize(512).numbers();
  const Bytes input_ = Bytes(64, 1);
};

TEST_F(LinkTest, KeyLimitLiftsWhenAKeyIsFreed) {
  std::deque<Key> keys;
  while (keys.size() < kChannelKeys) ASSERT_EQ(Submit(keys.emplace_back(numbers_)), std::nullopt);
  Key extra(numbers_);
  EXPECT_EQ(Submit(extra), CpuReason::kKeyLimit);
  EXPECT_EQ(Submit(keys.front()), std::nullopt);
  link_.Forget(keys.back());
  EXPECT_EQ(Submit(extra), std::nullopt);
}

TEST_F(LinkTest, AbandonedSlotsAreWipedAndReused) {
  Key key(numbers_);
  for (uint32_t i = 0; i < 2 * kChannelSlots; ++i) ASSERT_EQ(Submit(key), std::nullopt);
  EXPECT_EQ(link_.in_flight(), 1U);
  const auto in_use = [](const Slot& slot) { return slot.bytes[0] != 0; };
  EXPECT_EQ(std::ranges::count_if(channel_->slots, in_use), 1);
}

}  // namespace
}  // namespace gpussl::test
