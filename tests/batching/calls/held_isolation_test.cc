// One client cannot use, detect or starve another's held key, whatever it writes.
#include <fcntl.h>

#include <deque>
#include <fstream>
#include <random>

#include "batching/calls/client/key_proofs.h"
#include "batching/calls/daemon/status.h"
#include "batching/calls/executors/cpu_executor.h"
#include "batching/common/system/alarm.h"
#include "batching/schemes/rsa/signatures.h"
#include "tests/support/callers.h"
#include "tests/support/key_holder.h"
#include "tests/support/provider_fixture.h"
#include "tests/support/raw_client.h"

namespace gpussl::test {
namespace {

constexpr uid_t kAlice = 60001, kBob = 60002;
using Kind = SessionMessage::Kind;

KeyTag Tag(const char* name, const RawKey& key) {
  return TagOf(name, OpenPrivateKey(key.Import(nullptr).get())->PublicInfo());
}

// These two return the outcome of one operation, and its output.
using Answer = std::pair<std::optional<Outcome>, Bytes>;

Answer OnDevice(RawClient& client, uint32_t handle, const Request& request) {
  constexpr uint32_t kSlot = kCpuThreads;
  client.Submit(kSlot, handle, request);
  const Outcome outcome = client.Await(kSlot).outcome;
  return {outcome, client.OutputOf(kSlot)};
}

Answer OnCpu(RawClient& client, uint32_t handle, const Request& request) {
  client.Ask(0, handle, request);
  const std::optional<Outcome> outcome = client.AwaitThread(0);
  return {outcome, client.OutputOf(0)};
}

class HeldIsolationTest : public EachDevice {
 protected:
  void SetUp() override {
    EachDevice::SetUp();
    if (IsSkipped()) return;
    if (geteuid() != 0) GTEST_SKIP() << "changing users needs root";
    daemon_.Add("alice", alices_, {"--allow", std::to_string(kAlice)});
    daemon_.Add("bob", bobs_, {"--allow", std::to_string(kBob)});
    Start();
  }

  void Start() {
    daemon_.Start();
    daemon_.process().ReadUntil("using");
    chmod(std::filesystem::path(daemon_.socket()).parent_path().c_str(), 0755);
    chmod(daemon_.socket().c_str(), 0666);
  }

  // Connect returns a client whose handle 0 is its user's own key.
  RawClient& Connect(uid_t uid) {
    const AsUser user(uid);
    RawClient& client = clients_.emplace_back(daemon_.socket());
    EXPECT_EQ(client.LoadHeldKey(0, uid == kBob ? bobs_tag_ : alices_tag_), Outcome::kDone);
    return client;
  }

  void ExpectServed(RawClient& bob) {
    const Bytes input = bobs_.RandomInput();
    EXPECT_EQ(OnCpu(bob, 0, {.input = input}), Answer(Outcome::kDone, bobs_.RaiseToD(input)));
  }

  [[nodiscard]] Descriptor OpenFileOf(const std::string& name, int flags = O_RDONLY) const {
    return {open((daemon_.folder() + "/" + name + ".key").c_str(), flags | O_CLOEXEC), "open"};
  }
  [[nodiscard]] std::string InProc(const std::string& name) {
    return "/proc/" + std::to_string(daemon_.process().pid()) + "/" + name;
  }

  const RawKey& alices_ = RawKey::OfSize(512);
  const RawKey bobs_ = RawKey::Generate(256, 256);
  const KeyTag alices_tag_ = Tag("alice", alices_), bobs_tag_ = Tag("bob", bobs_);
  KeyHolder daemon_{GetParam()};
  std::deque<RawClient> clients_;
};

TEST_P(HeldIsolationTest, AnothersKeyLooksLikeNoKey) {
  const Bytes input = bobs_.RandomInput();
  EXPECT_EQ(OnDevice(Connect(kBob), 0, {.input = input}),
            Answer(Outcome::kDone, bobs_.RaiseToD(input)));

  RawClient& alice = Connect(kAlice);
  for (const KeyTag& tag : {bobs_tag_, Tag("nobody", bobs_), Tag("bob", alices_),
                            Tag("alice", bobs_), Tag("../keys/bob", bobs_)}) {
    const AsUser user(kAlice);
    EXPECT_EQ(alice.LoadHeldKey(1, tag), Outcome::kRefused);
    EXPECT_EQ(alice.OutputOf(kChannelSlots - 1), Bytes());
    EXPECT_EQ(OnCpu(alice, 1, {.input = input}), Answer(Outcome::kRefused, {}));
  }
  daemon_.process().ReadUntil("(uid 60001) the key \"bob\": gpussl key allow has not named");
  EXPECT_EQ(daemon_.Held("refused"), 5U);
  alice.Submit(1, 1, input);
  EXPECT_TRUE(alice.IsHungUpOn());

  for (const auto form : {Hello::Purpose::kStatusTable, Hello::Purpose::kStatusJson,
                          Hello::Purpose::kStatusPrometheus, Hello::Purpose::kKeyUses}) {
    const AsUser user(kAlice);
    const RawClient reader(daemon_.socket(), {.purpose = form});
    std::string text(1 << 20, '\0');
    text.resize(read(reader.files().at(0).get(), text.data(), text.size()));
    EXPECT_EQ(text.find("bob"), std::string::npos) << text;
  }
}

TEST_P(HeldIsolationTest, RootHasAKeyOnlyWhereItCanReadItsFile) {
  RawClient root(daemon_.socket());
  for (const KeyTag& tag : {bobs_tag_, Tag("nobody", bobs_)}) {
    EXPECT_EQ(root.LoadHeldKey(0, tag), Outcome::kProofWanted);
  }
  const Descriptor anothers = OpenFileOf("alice");
  const Descriptor only_seen = OpenFileOf("bob", O_PATH);
  const Descriptor unreadable = OpenFileOf("bob", O_WRONLY);
  EXPECT_EQ(root.LoadHeldKey(0, bobs_tag_, std::vector<int>()), Outcome::kRefused);
  EXPECT_EQ(root.LoadHeldKey(0, bobs_tag_, {{anothers.get(), only_seen.get(), unreadable.get()}}),
            Outcome::kRefused);
  daemon_.process().ReadUntil("it cannot read the key's file");

  EXPECT_EQ(root.LoadHeldKey(0, bobs_tag_, {{OpenFileOf("bob").get()}}), Outcome::kDone);
  ExpectServed(root);

  // A file that was the key's a moment ago is no proof, and no cause for a refusal either.
  // The command keeps a second link to it until the change is whole.
  const Descriptor earlier = OpenFileOf("bob");
  std::filesystem::create_hard_link(daemon_.folder() + "/bob.key", daemon_.folder() + "/kept");
  daemon_.Key({"allow", "bob", "12345"});
  EXPECT_EQ(root.LoadHeldKey(0, bobs_tag_, {{earlier.get()}}), Outcome::kNotHeld);

  daemon_.Key({"allow", "bob", "root"});
  RawClient in_a_container(AbstractNameOf(daemon_.socket()));
  EXPECT_EQ(in_a_container.LoadHeldKey(0, bobs_tag_), Outcome::kDone);
  ExpectServed(in_a_container);
}

TEST_P(HeldIsolationTest, AListHasOnlyTheKeysThatItsUserCouldLoad) {
  RawClient client(daemon_.socket());
  {
    const AsUser user(kBob);
    const KeyPage page = client.List("");
    ASSERT_EQ(page.keys.size(), 1U);
    EXPECT_EQ(page.keys[0].name, "bob");
    EXPECT_EQ(FingerprintOf(page.keys[0].public_info), bobs_tag_.fingerprint);
    EXPECT_TRUE(page.folders.empty());
    EXPECT_EQ(client.List("bob"), KeyPage());
  }
  EXPECT_EQ(client.List(""), KeyPage{.folders = {daemon_.folder()}});
  const Descriptor anothers = OpenFileOf("alice");
  const Descriptor only_seen = OpenFileOf("bob", O_PATH);
  for (const char* name : {"bob", "nobody", "../keys/alice"}) {
    EXPECT_EQ(client.List(name, {{anothers.get(), only_seen.get()}}), KeyPage());
  }
  EXPECT_EQ(client.List("alice", {{anothers.get()}}).keys.at(0).name, "alice");
  const AsUser user(kBob);
  EXPECT_EQ(client.List("alice", std::vector<int>()), KeyPage());
}

TEST_P(HeldIsolationTest, AProcessThatDropsRootGetsOnlyItsNewUsersKeys) {
  daemon_.Key({"allow", "bob", "root"});
  RawClient once_root(daemon_.socket());
  const AsUser user(kAlice);
  EXPECT_EQ(once_root.LoadHeldKey(0, bobs_tag_), Outcome::kRefused);
  EXPECT_EQ(once_root.LoadHeldKey(0, alices_tag_), Outcome::kDone);
}

TEST_P(HeldIsolationTest, RootPassesTheDaemonNothingButTheDaemonsOwnKeyFile) {
  const TemporaryDirectory files;
  const std::string key = daemon_.folder() + "/bob.key";
  const std::string secret = files.Write("shadow", "root:a secret that is long enough\n");
  const std::string link = files / "link.key";
  std::filesystem::create_symlink(secret, link);
  ASSERT_EQ(chown(secret.c_str(), kBob, kBob), 0);
  for (const std::string& path : {secret, link, std::string("/dev/zero"), daemon_.folder(), key}) {
    EXPECT_EQ(OpenProofs(path + '\0', kBob).size(), 0U) << path;
  }
  ASSERT_EQ(chown(key.c_str(), kBob, kBob), 0);
  EXPECT_EQ(OpenProofs(secret + '\0' + key + '\0', kBob).size(), 1U);
}

TEST_P(HeldIsolationTest, AGrantEndsWithItsTermsOnBothExecutors) {
  RawClient& bob = Connect(kBob);
  const Bytes input = bobs_.RandomInput();
  for (const auto run : {OnCpu, OnDevice}) {
    EXPECT_EQ(run(bob, 0, {.input = input}).first, Outcome::kDone);
  }
  daemon_.Key({"deny", "bob", std::to_string(kBob)});
  for (const auto run : {OnCpu, OnDevice}) {
    EXPECT_EQ(run(bob, 0, {.input = input}), Answer(Outcome::kNotHeld, {}));
  }
  const AsUser user(kBob);
  EXPECT_EQ(bob.LoadHeldKey(0, bobs_tag_), Outcome::kRefused);
}

TEST_P(HeldIsolationTest, AKeyThatMayOnlySignDecryptsOnNeitherExecutor) {
  const RawKey& key = RawKey::OfSize(1024);
  daemon_.Add("signer", key, {"--sign-only", "--allow", "root"});
  RawClient client(daemon_.socket());
  ASSERT_EQ(client.LoadHeldKey(0, Tag("signer", key)), Outcome::kDone);
  const Bytes ciphertext = key.RaiseToE(key.RandomInput());
  Bytes block(key.bytes());
  ASSERT_TRUE(SignatureDigest("SHA256").Encode(RandomBytes(32), RSA_PKCS1_PADDING, block));
  for (const auto run : {OnCpu, OnDevice}) {
    EXPECT_EQ(run(client, 0, {.input = block}), Answer(Outcome::kDone, key.RaiseToD(block)));
    for (const Request& request :
         {Request{Operation::kSign, 0, ciphertext}, Request{Operation::kDecrypt, 0, ciphertext},
          Request{Operation::kDecrypt, kWithRejectionSeed, block}}) {
      EXPECT_EQ(run(client, 0, request), Answer(Outcome::kSignOnly, {}));
    }
  }
  EXPECT_EQ(daemon_.Held("device"), 1U);
  EXPECT_EQ(daemon_.Held("refused"), 6U);
}

TEST_P(HeldIsolationTest, AClientOfAnotherReleaseLosesTheDeviceAndKeepsItsKeys) {
  const AsUser user(kBob);
  RawClient bob(daemon_.socket(), {.advice_version = kAdviceVersion + 1});
  EXPECT_EQ(bob.welcome().lack, Welcome::Lack::kOtherAdvice);
  EXPECT_EQ(bob.LoadHeldKey(0, bobs_tag_), Outcome::kDone);
  ExpectServed(bob);
  // This is how 0.2.0's module asks for its held keys.
  const RawClient older(daemon_.socket(), {.version = 1, .purpose = Hello::Purpose{5}});
  EXPECT_EQ(older.welcome().answer, Welcome::Answer::kOtherVersion);
}

TEST_P(HeldIsolationTest, GarbageHarmsOnlyItsWriter) {
  RawClient& bob = Connect(kBob);
  RawClient& alice = Connect(kAlice);
  for (const Bytes& input : {Bytes(), Bytes(63, 1), Bytes(64, 0xff), Bytes(100'000, 1)}) {
    EXPECT_EQ(OnCpu(alice, 0, {.input = input}), Answer(Outcome::kBadInput, {}));
  }
  const Bytes input = alices_.RandomInput();
  for (const auto run : {OnCpu, OnDevice}) {
    EXPECT_EQ(run(alice, 0, {Operation{2}, 0, input}), Answer(Outcome::kBadInput, {}));
    EXPECT_EQ(run(alice, 0, {Operation::kSign, 1, input}), Answer(Outcome::kBadInput, {}));
  }
  std::mt19937 random(1);
  for (int i = 0; i < 2000; ++i) {
    alice.Ask(i % 4, 0, {.input = input});
    for (int j = 0; j < 4; ++j) {
      reinterpret_cast<uint8_t*>(&alice.channel().slots[i % 4])[random() % 128] = random();
#ifndef __SANITIZE_THREAD__  // This can send two threads to one slot, where they harm only Alice.
      reinterpret_cast<uint8_t*>(&alice.channel().threads[i % 4])[random() % 32] = random();
#endif
    }
  }
  ExpectServed(bob);

  const int passed[] = {STDIN_FILENO};
  const std::function<void(int)> offences[] = {
      [](int socket) { SendMessage(socket, SessionMessage{Kind::kStartThread, kCpuThreads}); },
      [](int socket) { SendMessage(socket, SessionMessage{Kind::kLoadHeldKey, kChannelSlots}); },
      [](int socket) { SendMessage(socket, SessionMessage{Kind{99}}); },
      [](int socket) { SendMessage(socket, Hello()); },
      [](int socket) {
        for (int i = 0; i < 2; ++i) SendMessage(socket, SessionMessage{Kind::kStartThread, 1});
      },
      [&](int socket) { SendMessage(socket, SessionMessage{Kind::kProveHeldKey}, passed); }};
  for (const auto& offend : offences) {
    const RawClient& offender = Connect(kAlice);
    const AsUser user(kAlice);
    offend(offender.socket());
    EXPECT_TRUE(offender.IsHungUpOn());
    ExpectServed(bob);
  }
}

TEST_P(HeldIsolationTest, AThreadFollowsItsCallerOnlyToACoreThatTheCallerMayUse) {
  const cpu_set_t all = ProcessCores();
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &all)) cores.push_back(core);
  }
  if (cores.size() < 2) GTEST_SKIP() << "needs two cores";
  const cpu_set_t first = ParseCores(std::to_string(cores[0]));
  sched_setaffinity(0, sizeof(first), &first);
  RawClient& bob = Connect(kBob);
  sched_setaffinity(0, sizeof(all), &all);
  CpuThread& words = bob.channel().threads[0];
  for (const int claimed : {cores[0], cores[1], -5, CPU_SETSIZE}) {
    words.core = claimed;
    ExpectServed(bob);
    EXPECT_EQ(words.home, claimed == cores[0] ? claimed + 1 : 0);
  }
}

TEST_P(HeldIsolationTest, AUserWhoTakesAllTheirThreadsAndSessionsLeavesAnothersServed) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer is slow with thousands of threads";
  const DescriptorLimit limit(4 * kMostSessions);
  const Bytes input = alices_.RandomInput();
  RawClient& bob = Connect(kBob);
  ExpectServed(bob);
  const ptrdiff_t idle_threads = CountEntries(InProc("task"));
  int threads = 0;
  while (threads <= kThreadsForSpeed) {
    RawClient& alice = Connect(kAlice);
    for (uint32_t thread = 0; thread < kCpuThreads; ++thread) {
      const bool is_spare = thread % 4 == 3;
      alice.Ask(thread, 0, {.input = input}, is_spare);
      const bool has_room =
          thread == 0 || threads < (is_spare ? kThreadsForSpares : kThreadsForSpeed);
      ASSERT_EQ(alice.AwaitThread(thread), has_room ? std::optional(Outcome::kDone) : std::nullopt);
      threads += has_room ? 1 : 0;
    }
  }
  EXPECT_EQ(CountEntries(InProc("task")) - idle_threads, threads);
  {
    const AsUser user(kAlice);
    while (clients_.emplace_back(daemon_.socket()).welcome().answer == Welcome::Answer::kSession) {
    }
  }
  EXPECT_EQ(clients_.back().welcome().answer, Welcome::Answer::kFull);
  EXPECT_LE(clients_.size(), 2U + kSessionsForOneUser);
  EXPECT_LE(std::ranges::count_if(clients_, &RawClient::has_device), 1 + kDeviceSessionsForOneUser);

  // This counts what the clients could have locked by touching it.
  std::ifstream maps(InProc("smaps"));
  uint64_t size_kib = 0;
  uint64_t locked_kib = 0;
  bool is_channel = false;
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:gpussl") != std::string::npos) is_channel = true;
    if (line.starts_with("Size:")) size_kib = std::stoull(line.substr(5));
    if (!line.starts_with("VmFlags:")) continue;
    if (std::exchange(is_channel, false) && line.find(" lo") != std::string::npos) {
      locked_kib += size_kib;
    }
  }
  EXPECT_LE(locked_kib, 1024 * clients_.size());

  RawClient& late = Connect(kBob);
  EXPECT_TRUE(late.has_device());
  ExpectServed(late);
  while (clients_.size() > 1) clients_.pop_back();
  EXPECT_TRUE(Eventually([&] { return CountEntries(InProc("task")) == idle_threads; }));
}

TEST_P(HeldIsolationTest, AUserGetsHalfOfTheDaemonsDescriptors) {
  constexpr rlim_t kLimit = 256;
  const rlimit limit = {kLimit, kLimit};
  ASSERT_EQ(prlimit(daemon_.process().pid(), RLIMIT_NOFILE, &limit, nullptr), 0);
  const ptrdiff_t idle = CountEntries(InProc("fd"));
  RawClient& alice = Connect(kAlice);
  const Alarm alarm;
  const int fd = alarm.fd();
  for (uint32_t slot = 0; slot < 2 * kLimit; ++slot) {
    ASSERT_TRUE(
        Eventually([&] { return SendMessage(alice.alarms(), AlarmMessage{slot}, {&fd, 1}); }));
  }
  // A request whose alarm was not kept is still answered.
  const Bytes input = alices_.RandomInput();
  alice.Submit(2 * kLimit - 1, 0, input, fd);
  EXPECT_EQ(alice.Await(2 * kLimit - 1).outcome, Outcome::kDone);
  {
    const AsUser user(kAlice);
    EXPECT_EQ(RawClient(daemon_.socket()).welcome().answer, Welcome::Answer::kFull);
  }
  EXPECT_LE(CountEntries(InProc("fd")) - idle, kLimit / 2 + 8);
  RawClient& bob = Connect(kBob);
  EXPECT_TRUE(bob.has_device());
  ExpectServed(bob);
}

GPUSSL_ON_EACH_DEVICE(HeldIsolationTest);

}  // namespace
}  // namespace gpussl::test
