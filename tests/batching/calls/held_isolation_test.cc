// One client cannot use, detect or starve another's held key, whatever it writes.
#include <deque>
#include <random>

#include "batching/calls/daemon/desk_service.h"
#include "batching/schemes/rsa/first_format.h"
#include "tests/support/callers.h"
#include "tests/support/key_holder.h"
#include "tests/support/provider_fixture.h"
#include "tests/support/raw_client.h"
#include "tests/support/raw_desks.h"

namespace gpussl::test {
namespace {

constexpr uid_t kAlice = 60001, kBob = 60002, kEve = 60003;

class HeldIsolationTest : public EachDevice {
 protected:
  void SetUp() override {
    EachDevice::SetUp();
    if (IsSkipped()) return;
    if (geteuid() != 0) GTEST_SKIP() << "changing users needs root";
    daemon_.Add("alice", alices_, {"--allow", std::to_string(kAlice)});
    daemon_.Add("bob", bobs_, {"--allow", std::to_string(kBob)});
    daemon_.Start();
    daemon_.process().ReadUntil("using");
    chmod(std::filesystem::path(daemon_.socket()).parent_path().c_str(), 0755);
    chmod(daemon_.socket().c_str(), 0666);
  }

  template <typename Client>
  Client Connect(uid_t uid) {
    const AsUser user(uid);
    return Client(daemon_.socket());
  }

  static KeyTag Tag(const char* name, const RawKey& key) {
    return TagOf(name, PublicInfoOf(key.Get("n"), key.Get("e")));
  }

  // OnDevice returns the outcome of one operation, and whether the slot then has the right result.
  static std::pair<Outcome, bool> OnDevice(RawClient& client, uint32_t handle, const KeyTag& tag,
                                           const RawKey& key) {
    const Bytes input = key.RandomInput();
    client.NameKey(0, handle, tag);
    client.Submit(1, handle, input);
    const Slot& slot = client.Await(1);
    return {slot.outcome, Bytes(slot.bytes, slot.bytes + input.size()) == key.RaiseToD(input)};
  }

  void ExpectServed(RawDesks& bob) {
    const Bytes input = bobs_.RandomInput();
    bob.Ask(0, Tag("bob", bobs_), input);
    EXPECT_EQ(bob.Await(0), Desk::Answer::kDone);
    EXPECT_EQ(Bytes(bob.desk(0).bytes, bob.desk(0).bytes + input.size()), bobs_.RaiseToD(input));
  }

  const RawKey& alices_ = RawKey::OfSize(512);
  const RawKey bobs_ = RawKey::Generate(256, 256);
  KeyHolder daemon_{GetParam()};
};

TEST_P(HeldIsolationTest, AnothersKeyLooksLikeNoKey) {
  RawClient bob_on_device = Connect<RawClient>(kBob);
  EXPECT_EQ(OnDevice(bob_on_device, 0, Tag("bob", bobs_), bobs_), std::pair(Outcome::kDone, true));

  RawDesks alice = Connect<RawDesks>(kAlice);
  RawClient alice_on_device = Connect<RawClient>(kAlice);
  uint32_t handle = 0;
  for (const KeyTag& tag : {Tag("bob", bobs_), Tag("nobody", bobs_), Tag("bob", alices_),
                            Tag("alice", bobs_), Tag("../keys/bob", bobs_)}) {
    // An input of the wrong length must not be told from one of the right length either.
    for (const Bytes& input : {bobs_.RandomInput(), Bytes(100, 1)}) {
      alice.Ask(0, tag, input);
      EXPECT_EQ(alice.Await(0), Desk::Answer::kRefused);
      EXPECT_EQ(Bytes(alice.desk(0).bytes, alice.desk(0).bytes + input.size()), input);
    }
    EXPECT_EQ(OnDevice(alice_on_device, handle++, tag, bobs_), std::pair(Outcome::kNotHeld, false));
  }
  daemon_.process().ReadUntil("(uid 60001) the key \"bob\": gpussl key add was not given --allow");
  EXPECT_EQ(Connect<RawDesks>(kEve).welcome(), Welcome::Answer::kNoKeys);
  EXPECT_EQ(daemon_.Held("refused"), 16U);

  for (const auto form : {Hello::Purpose::kStatusTable, Hello::Purpose::kStatusJson,
                          Hello::Purpose::kStatusPrometheus, Hello::Purpose::kKeyUses}) {
    const AsUser user(kAlice);
    const RawClient reader(daemon_.socket(), {.purpose = form});
    std::string text(1 << 20, '\0');
    text.resize(read(reader.files().at(0).get(), text.data(), text.size()));
    EXPECT_EQ(text.find("bob"), std::string::npos) << text;
  }
}

TEST_P(HeldIsolationTest, RootByTheAbstractNameNeedsToBeAllowed) {
  EXPECT_EQ(RawDesks(daemon_.socket()).welcome(), Welcome::Answer::kSeated);
  EXPECT_EQ(RawDesks(AbstractNameOf(daemon_.socket())).welcome(), Welcome::Answer::kNoKeys);
  RawClient on_device(AbstractNameOf(daemon_.socket()));
  EXPECT_EQ(OnDevice(on_device, 0, Tag("bob", bobs_), bobs_).first, Outcome::kNotHeld);
  daemon_.Add("bob", bobs_, {"--allow", "root"});
  RawDesks root(AbstractNameOf(daemon_.socket()));
  ExpectServed(root);
}

TEST_P(HeldIsolationTest, GarbageHarmsOnlyItsWriter) {
  RawDesks bob = Connect<RawDesks>(kBob);
  RawDesks alice = Connect<RawDesks>(kAlice);
  const KeyTag tag = Tag("alice", alices_);
  for (const Bytes& input : {Bytes(), Bytes(63, 1), Bytes(64, 0xff), Bytes(100'000, 1)}) {
    alice.Ask(0, tag, input);
    EXPECT_EQ(alice.Await(0), Desk::Answer::kFailed);
  }
  std::mt19937 random(1);
  for (int i = 0; i < 2000; ++i) {
    alice.Ask(i % 4, tag, alices_.RandomInput());
    for (int j = 0; j < 8; ++j)
      reinterpret_cast<uint8_t*>(&alice.desk(i % 4))[random() % 256] = random();
  }
  ExpectServed(bob);

  const int passed[] = {STDIN_FILENO};
  const std::function<void(int)> offences[] = {
      [](int socket) { SendMessage(socket, DeskMessage{kDesks}); },
      [](int socket) { SendMessage(socket, DeskMessage{0}); },
      [](int socket) { SendMessage(socket, Hello()); },
      [&](int socket) { SendMessage(socket, DeskMessage{1}, passed); }};
  for (const auto& offend : offences) {
    const RawDesks offender = Connect<RawDesks>(kAlice);
    offend(offender.socket());
    EXPECT_TRUE(AwaitReadable(offender.socket(), 60s));
    ExpectServed(bob);
  }
}

TEST_P(HeldIsolationTest, AUserWhoTakesAllTheirThreadsLeavesAnothersServed) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer is slow with thousands of threads";
  const DescriptorLimit limit(8192);
  const std::string tasks = "/proc/" + std::to_string(daemon_.process().pid()) + "/task";
  const ptrdiff_t idle_threads = CountEntries(tasks);
  const KeyTag tag = Tag("alice", alices_);
  const Bytes input = alices_.RandomInput();
  std::deque<RawDesks> flood;
  {
    const AsUser user(kAlice);
    for (int threads = 0; threads <= kDeskThreadsForSpeed;) {
      RawDesks& line = flood.emplace_back(daemon_.socket());
      ++threads;
      for (uint32_t desk = 1; desk < kDesks; ++desk) {
        const bool is_spare = desk % 4 == 0;
        line.Ask(desk, tag, input, is_spare);
        const bool has_room = threads < (is_spare ? kDeskThreadsForSpares : kDeskThreadsForSpeed);
        ASSERT_EQ(line.Await(desk), has_room ? Desk::Answer::kDone : Desk::Answer::kUnstaffed);
        threads += has_room ? 1 : 0;
      }
    }
    while (flood.emplace_back(daemon_.socket()).welcome() == Welcome::Answer::kSeated) {
    }
    EXPECT_EQ(flood.back().welcome(), Welcome::Answer::kFull);
    flood.pop_back();
  }
  EXPECT_EQ(CountEntries(tasks) - idle_threads, kMaxDeskThreads);

  RawDesks bob = Connect<RawDesks>(kBob);
  for (int round = 0; round < 3; ++round) {
    for (RawDesks& line : flood) line.Ask(0, tag, input);
    ExpectServed(bob);
  }
  flood.clear();
  EXPECT_TRUE(Eventually([&] { return CountEntries(tasks) == idle_threads + 1; }));
}

GPUSSL_ON_EACH_DEVICE(HeldIsolationTest);

}  // namespace
}  // namespace gpussl::test
