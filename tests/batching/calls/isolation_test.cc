// Whatever one client does, the daemon's other clients are unharmed; and the limits.
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/mman.h>

#include <cstring>
#include <deque>
#include <random>

#include "batching/calls/daemon/status.h"
#include "tests/support/callers.h"
#include "tests/support/daemon_process.h"
#include "tests/support/provider_fixture.h"
#include "tests/support/raw_client.h"

namespace gpussl::test {
namespace {

class IsolationTest : public EachDevice {
 protected:
  void SetUp() override {
    EachDevice::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    daemon_.Start();
    ExpectBystanderIsServed();
  }

  [[nodiscard]] Context NewClient(const char* deadline_ms) const {
    return Context::With({{"socket", daemon_.socket()},
                          {"offload", "always"},
                          {"device", "99"},
                          {"deadline_ms", deadline_ms}});
  }

  void ExpectBystanderIsServed() {
    const Split before = context_.counts();
    EXPECT_TRUE(SignsCorrectly(bystander_, raw_));
    EXPECT_EQ(context_.counts() - before, Split{.device = 1});
  }

  [[nodiscard]] uint64_t Stat(const std::string& name) const {
    return NumberIn(daemon_.Status(), name);
  }

  const RawKey& raw_ = RawKey::OfSize(512);
  const RawKey other_ = RawKey::Generate(256, 256);
  DaemonProcess daemon_{GetParam()};
  const Context context_ = NewClient("60000");
  const Party bystander_{context_, raw_};
};

TEST_P(IsolationTest, HandlesAndResultsArePrivate) {
  // The bystander's key has handle 0 on its own channel.
  RawClient thief(daemon_.socket());
  const Bytes input = raw_.RandomInput();
  thief.Submit(0, 0, input);
  EXPECT_TRUE(thief.IsHungUpOn());
  EXPECT_TRUE(std::ranges::equal(std::span(thief.channel().slots[0].bytes).first(64), input));

  RawClient neighbour(daemon_.socket());
  neighbour.LoadKey(0, 0, other_);
  const Bytes small = other_.EdgeInputs()[3];
  neighbour.Submit(1, 0, small);
  EXPECT_TRUE(
      std::ranges::equal(std::span(neighbour.Await(1).bytes).first(64), other_.RaiseToD(small)));
  ExpectBystanderIsServed();
  // Nothing but its own answer is in its memory, and its key has been wiped from there.
  std::ranges::fill(neighbour.channel().slots[1].bytes, 0);
  for (const Slot& slot : neighbour.channel().slots) {
    const auto bytes = std::as_bytes(std::span(slot.bytes));
    ASSERT_EQ(std::ranges::count(bytes, std::byte{0}), std::ssize(bytes));
  }
}

TEST_P(IsolationTest, SharedMemoryCannotBeResizedNorTheBoardWritten) {
  const RawClient client(daemon_.socket());
  const int board = client.files().at(1).get();
  EXPECT_EQ(mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, board, 0), MAP_FAILED);
  EXPECT_EQ(pwrite(board, "x", 1, 0), -1);
  EXPECT_EQ(ftruncate(board, 0), -1);
  EXPECT_EQ(ftruncate(client.files().at(0).get(), 0), -1);
  ExpectBystanderIsServed();
}

TEST_P(IsolationTest, GarbageEndsThatClientAlone) {
  const Descriptor not_an_alarm(open("/dev/null", O_RDONLY | O_CLOEXEC), "open");
  const int files[] = {not_an_alarm.get()};
  const std::function<void(RawClient&)> offences[] = {
      [](RawClient& client) { client.Push(0xffffffff); },
      [](RawClient& client) { client.Push(RingEntry(Command::kRequest, kChannelSlots)); },
      [](RawClient& client) { client.Push(RingEntry(Command::kLoadKey, 0xffffff)); },
      [](RawClient& client) { client.Push(RingEntry(Command::kDropKey, 1)); },
      [&](RawClient& client) { client.LoadKey(1, 0, other_); },
      [&](RawClient& client) { client.LoadKey(1, kChannelKeys, other_); },
      [](RawClient& client) { client.Submit(1, 0, Bytes(129)); },
      [](RawClient& client) { client.Submit(1, 0, Bytes(1 << 20)); },
      [](RawClient& client) { client.Submit(1, 0xffffffff, Bytes(64)); },
      [](RawClient& client) { client.Submit(1, 0, Bytes(64), /*alarm=*/2); },
      [](RawClient& client) { client.SubmitBulk(1, {bulk::Op::kOpen, 16}, 64); },
      [](RawClient& client) { client.SubmitBulk(1, {bulk::Op::kCbcEncrypt, 4096}, 64); },
      [](RawClient& client) { client.SubmitBulk(1, {bulk::Op::kCbcDecrypt, 16}, 17); },
      [](RawClient& client) { client.SubmitBulk(1, {bulk::Op::kHmac}, bulk::kRequestBytes + 64); },
      [](RawClient& client) { SendMessage(client.socket(), std::array<char, 999>()); },
      [](RawClient& client) { SendMessage(client.alarms(), std::array<char, 999>()); },
      [](RawClient& client) { SendMessage(client.alarms(), AlarmMessage{kChannelSlots}); },
      [&](RawClient& client) { SendMessage(client.alarms(), AlarmMessage{1}, files); },
      [](RawClient& client) {
        std::mt19937 random(1);  // NOLINT(cert-msc51-cpp): the same garbage each time.
        auto* const words = reinterpret_cast<std::atomic<uint32_t>*>(&client.channel());
        for (size_t i = offsetof(Channel, buffers) / sizeof(uint32_t); i-- > 0;) {
          words[i].store(random(), std::memory_order_relaxed);
        }
        client.Push(random());
      },
  };
  for (const auto& offend : offences) {
    RawClient client(daemon_.socket());
    client.LoadKey(0, 0, other_);
    client.Await(0);
    offend(client);
    EXPECT_TRUE(client.IsHungUpOn()) << "offence " << &offend - offences;
    ExpectBystanderIsServed();
  }
  EXPECT_EQ(RawClient(daemon_.socket(), {.magic = 1}).files().size(), 0U);
  EXPECT_EQ(Stat("protocol_error"), std::size(offences) + 1);
  EXPECT_TRUE(Eventually([&] { return Stat("keys") == 1; }));
}

// The last close of one of these waits for as long as its peer, here on loopback, reads nothing.
Descriptor LingeringSocket(std::vector<Descriptor>& peers) {
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  const int listener = peers.emplace_back(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)).get();
  Descriptor sender(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const linger for_long = {1, 600};
  Require(bind(listener, generic, size) == 0 && listen(listener, 1) == 0 &&
              getsockname(listener, generic, &size) == 0 &&
              connect(sender.get(), generic, size) == 0 &&
              setsockopt(sender.get(), SOL_SOCKET, SO_LINGER, &for_long, sizeof(for_long)) == 0,
          "connecting");
  for (const Bytes filler(1 << 16);
       send(sender.get(), filler.data(), filler.size(), MSG_DONTWAIT) > 0;) {
  }
  return sender;
}

TEST_P(IsolationTest, FilesWhoseClosingBlocksHoldNobodyUp) {
  std::vector<Descriptor> peers;
  const std::string descriptors = "/proc/" + std::to_string(daemon_.process().pid()) + "/fd";
  const ptrdiff_t before = geteuid() == 0 ? CountEntries(descriptors) : 0;
  const RawClient client(daemon_.socket());
  const RawClient with_a_job(daemon_.socket());
  const Descriptor visitor = ConnectTo(daemon_.socket());
  // The daemon is stopped meanwhile, so that the last reference to each file is its own.
  daemon_.Pause();
  for (const int socket : {client.socket(), with_a_job.alarms(), visitor.get()}) {
    const Descriptor lingering = LingeringSocket(peers);
    const int files[] = {2, 2, 2, 2, 2, 2, 2, lingering.get()};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(files))];
    auto* const header = new (control) cmsghdr{CMSG_LEN(sizeof(files)), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), files, sizeof(files));
    AlarmMessage alarm;
    iovec data = {&alarm, sizeof(alarm)};
    const msghdr message = {.msg_iov = &data,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof(control)};
    ASSERT_GT(sendmsg(socket, &message, 0), 0);
  }
  daemon_.Signal(SIGCONT);
  EXPECT_TRUE(client.IsHungUpOn());
  EXPECT_TRUE(Eventually([&] { return Stat("protocol_error") == 3; }));
  // Nor do other connections pile up behind them.
  if (geteuid() == 0) {
    EXPECT_TRUE(Eventually([&] { return CountEntries(descriptors) <= before; }));
  }
  ExpectBystanderIsServed();
}

TEST_P(IsolationTest, GarbageKeysGetNoResult) {
  RawClient client(daemon_.socket());
  for (uint32_t handle = 0; handle < 50; ++handle) {
    rsa::PrivateKey key;
    std::memcpy(&key, RandomBytes(sizeof(key)).data(), sizeof(key));
    if (handle % 2 == 0) key.prime_bits[0] = key.prime_bits[1] = handle * 41;
    client.LoadKey(0, handle, key);
    client.Submit(1, handle, Bytes(64));
    EXPECT_EQ(client.Await(1).outcome, Outcome::kKeyInvalid);
  }
  ExpectBystanderIsServed();
}

TEST_P(IsolationTest, FloodDoesNotStarveOthersAndADeadClientsKeysGo) {
  std::optional<RawClient> flooder(std::in_place, daemon_.socket());
  flooder->LoadKey(0, 0, other_);
  flooder->Await(0);
  EXPECT_EQ(Stat("keys"), 2U);
  for (uint32_t slot = 0; slot < kChannelSlots; ++slot) flooder->Submit(slot, 0, Bytes(64, 1));
  ExpectBystanderIsServed();
  if (on_emulator()) {
    EXPECT_EQ(flooder->channel().slots[kChannelSlots / 2].state, kWaiting);
  }
  flooder.reset();
  EXPECT_TRUE(Eventually([&] { return Stat("keys") == 1; }));
  ExpectBystanderIsServed();
}

TEST_P(IsolationTest, SilentConnectionsLockNobodyOut) {
  std::vector<Descriptor> silent(400);
  for (Descriptor& socket : silent) socket = ConnectTo(daemon_.socket());
  EXPECT_TRUE(RawClient(daemon_.socket()).has_device());
}

TEST_P(IsolationTest, OtherVersionIsToldSoAndMayStillAskForTheStatus) {
  const RawClient client(daemon_.socket(), {.version = 77});
  EXPECT_EQ(client.welcome().answer, Welcome::Answer::kOtherVersion);
  EXPECT_EQ(client.welcome().version, kChannelVersion);
  EXPECT_EQ(RawClient(daemon_.socket(), {.version = 77, .purpose = Hello::Purpose::kStatusJson})
                .welcome()
                .answer,
            Welcome::Answer::kStatus);
  EXPECT_NE(daemon_.Status("--prometheus").find("reason=\"version\"} 1"), std::string::npos);
}

TEST_P(IsolationTest, PastTheClientLimitTheCpuServesAndStatusSaysSo) {
  const DescriptorLimit room(6 * kDeviceSessionsForOneUser);
  std::deque<RawClient> crowd;
  while (crowd.size() + 1 < kDeviceSessionsForOneUser) crowd.emplace_back(daemon_.socket());
  const Context late = NewClient("59000");
  const Party party(late, raw_);
  const Split before = late.counts();
  const uint64_t refused = late.CpuBecause("client_limit");
  EXPECT_TRUE(SignsCorrectly(party, raw_));
  EXPECT_EQ(late.CpuBecause("client_limit"), refused + 1);
  crowd.pop_back();
  EXPECT_TRUE(Eventually(
      [&] { return SignsCorrectly(party, raw_) && late.counts().device > before.device; }));
  crowd.clear();  // Under a sanitizer, describing them all takes longer than status waits.
  EXPECT_TRUE(Eventually([&] {
    return Subprocess(daemon_.Command({"status"})).ReadAll().find("at a limit on clients") !=
           std::string::npos;
  }));
}

TEST_P(IsolationTest, PastTheDevicesKeyLimitTheCpuServesAndStatusSaysSo) {
  if (kSanitized) GTEST_SKIP() << "sets up 32,768 keys, which takes minutes under a sanitizer";
  // A different exponent makes a different key, whether or not it would work.
  std::deque<RawClient> hoarders;
  for (uint32_t key = 0; key + 1 < kMaxDeviceKeys; ++key) {
    if (key % kChannelKeys == 0) hoarders.emplace_back(daemon_.socket());
    RawClient& client = hoarders.back();
    const uint32_t index = key % kChannelSlots;
    client.Await(index);
    rsa::PrivateKey numbers = {};
    CopyKey(other_.numbers(), numbers);
    numbers.public_exponent = key;
    client.LoadKey(index, key % kChannelKeys, numbers);
  }
  ASSERT_TRUE(Eventually([&] { return Stat("keys") == kMaxDeviceKeys; }));
  const Party refused(context_, other_);
  EXPECT_TRUE(SignsCorrectly(refused, other_));
  EXPECT_EQ(Stat("key_limit"), 1U);
  ExpectBystanderIsServed();

  hoarders.clear();
  ASSERT_TRUE(Eventually([&] { return Stat("keys") == 1; }));
  const Split before = context_.counts();
  EXPECT_TRUE(SignsCorrectly(refused, other_));
  EXPECT_EQ(context_.counts() - before, Split{.device = 1});
}

GPUSSL_ON_EACH_DEVICE(IsolationTest);

}  // namespace
}  // namespace gpussl::test
