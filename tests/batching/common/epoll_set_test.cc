#include "batching/common/system/epoll_set.h"

#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <vector>

namespace gpussl {
namespace {

Descriptor Readable() { return {eventfd(1, EFD_CLOEXEC), "eventfd"}; }

std::vector<int> ReadyIn(EpollSet<const int>& set) {
  std::vector<int> ready;
  set.VisitReady([&](const int& owner) { ready.push_back(owner); });
  return ready;
}

TEST(EpollSetTest, VisitsOnlyOwnersThatAreReady) {
  const Descriptor ready = Readable(), ownerless = Readable();
  const Descriptor quiet(eventfd(0, EFD_CLOEXEC), "eventfd");
  const int first = 1, second = 2;
  EpollSet<const int> set;
  ASSERT_TRUE(set.Add(ready, EPOLLIN, &first));
  ASSERT_TRUE(set.Add(quiet, EPOLLIN, &second));
  ASSERT_TRUE(set.Add(ownerless, EPOLLIN, nullptr));
  EXPECT_FALSE(set.Add(Descriptor(), EPOLLIN, &second));
  EXPECT_EQ(errno, EBADF);
  EXPECT_EQ(ReadyIn(set), std::vector{first});
}

TEST(EpollSetTest, AnOwnerThatOneVisitRemovesMissesItsOwn) {
  const Descriptor one = Readable(), other = Readable();
  const int owner = 0;
  EpollSet<const int> set;
  ASSERT_TRUE(set.Add(one, EPOLLIN, &owner) && set.Add(other, EPOLLIN, &owner));
  int visits = 0;
  set.VisitReady([&](const int& /*owner*/) {
    ++visits;
    set.Remove(one);
    set.Remove(other);
  });
  EXPECT_EQ(visits, 1);
}

TEST(EpollSetTest, AnOwnerIsGoneEvenIfLinuxStillReportsItsDescriptor) {
  const Descriptor watched = Readable();
  const int owner = 0;
  EpollSet<const int> set;
  ASSERT_TRUE(set.Add(watched, EPOLLIN, &owner));
  set.Remove(watched);
  epoll_event event = {.events = EPOLLIN, .data = {.fd = watched.get()}};
  ASSERT_EQ(epoll_ctl(set.fd(), EPOLL_CTL_ADD, watched.get(), &event), 0);
  EXPECT_TRUE(ReadyIn(set).empty());
}

}  // namespace
}  // namespace gpussl
