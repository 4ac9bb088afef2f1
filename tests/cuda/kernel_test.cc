// The RSA kernels, driven directly, against plain exponentiation.
#include <gtest/gtest.h>
#include <openssl/core_names.h>

#include <bit>
#include <cstring>
#include <random>

#include "batching/common/devices/open.h"
#include "cuda/rsa/basis.h"
#include "cuda/rsa/key_setup.h"
#include "cuda/rsa/wide_key.h"
#include "tests/support/direct_device.h"
#include "tests/support/each_device.h"

namespace gpussl::test {
namespace {

using rsa::Fault;
using rsa::kAllPlans;
using rsa::Plan;

struct Case {
  const RawKey* key;
  Bytes input;
};

class KernelTest : public EachDevice {
 protected:
  RsaDevice& device() {
    if (!device_) device_ = OpenRsaDevice(device_number(), DeviceUse::kPayloads);
    return *device_;
  }

  // Run launches cases whose keys share a kernel size, and returns that size.
  int Run(std::span<const Case> cases, Plan plan, Fault fault = Fault::kNone) {
    int size = 0;
    int limbs = 0;
    for (uint32_t i = 0; i < cases.size(); ++i) {
      rsa::KeyImage image;
      size = ImageOf(*cases[i].key, image);
      if (i == 0 && damage_first_key_) damage_first_key_(image);
      image.exponent_limbs = std::min(image.exponent_limbs, most_exponent_limbs_);
      limbs = std::max(limbs, static_cast<int>(image.exponent_limbs));
      // Neighbours with one key share its index, unless the first one's is to be damaged.
      const bool shared = i > (damage_first_key_ ? 1 : 0) && cases[i].key == cases[i - 1].key;
      if (!shared) device().StoreKey(i, image);
      FillTask(task(i), shared ? task(i - 1).key : i, size, cases[i].input);
      if (blinding_byte_) std::memset(task(i).blinding, *blinding_byte_, sizeof(task(i).blinding));
    }
    const int count = static_cast<int>(cases.size());
    device().Start(
        0, {.size = size, .plan = plan, .count = count, .exponent_limbs = limbs, .fault = fault});
    AwaitVerdicts(device(), 0, count);
    return size;
  }

  void ExpectRight(size_t i, int size, const Case& test) {
    EXPECT_EQ(task(i).verdict, kTaskPassed) << "task " << i;
    EXPECT_EQ(OutputOf(task(i), size, test.key->bytes()), test.key->RaiseToD(test.input));
  }

  void ExpectWithheld(size_t i, int size) {
    EXPECT_EQ(task(i).verdict, kTaskFailedCheck);
    const auto bytes = static_cast<size_t>(rsa::ModulusBytes(size));
    EXPECT_EQ(OutputOf(task(i), size, bytes), Bytes(bytes, kUnwritten));
  }

  // Batches of three leave the throughput plan's last block half empty.
  void ExpectAllRight(const std::vector<Case>& cases) {
    for (const Plan plan : kAllPlans) {
      const size_t most = plan == Plan::kWide ? cases.size() : 3;
      for (size_t first = 0; first < cases.size(); first += most) {
        const auto batch = std::span(cases).subspan(first, std::min(most, cases.size() - first));
        const int size = Run(batch, plan);
        for (size_t i = 0; i < batch.size(); ++i) ExpectRight(i, size, batch[i]);
      }
    }
  }

  rsa::Task& task(size_t i) { return device().tasks(0)[i]; }

  std::function<void(rsa::KeyImage&)> damage_first_key_;
  uint32_t most_exponent_limbs_ = rsa::kMaxPrimeLimbs;
  std::optional<uint8_t> blinding_byte_;

 private:
  std::unique_ptr<RsaDevice> device_;
};

TEST_P(KernelTest, EdgeInputsAtEachSize) {
  for (const int bits : {1024, 2048, 3072, 4096}) {
    if (kSanitized && bits > 1024)
      break;  // No address depends on a value, and other cases take each size.
    SCOPED_TRACE(bits);
    const RawKey& key = RawKey::OfSize(bits);
    std::vector<Case> cases = {{&key, key.RandomInput()}};
    for (Bytes& input : key.EdgeInputs()) cases.push_back({&key, std::move(input)});
    ExpectAllRight(cases);
  }
}

TEST_P(KernelTest, OddKeysShareABlock) {
  const RawKey keys[] = {
      RawKey::Generate(256, 256),    RawKey::Generate(512, 512, 3),
      RawKey::Generate(300, 501),    RawKey::Generate(512, 40, 0xffffffff),
      RawKey::Generate(33, 512, 17), RawKey::Generate(449, 448, 0x80000001),
      RawKey::Generate(511, 511, 1),
  };
  std::vector<Case> cases;
  for (const RawKey& key : keys) cases.push_back({&key, key.RandomInput()});
  for (const RawKey& key : keys) cases.push_back({&key, key.EdgeInputs()[2]});
  ExpectAllRight(cases);
}

// The largest primes and blinding values come closest to the bounds on every sum.
TEST_P(KernelTest, LargestValuesAtEachSize) {
  // 2^bits less each of these is prime.
  constexpr std::array<int, 3> kPrimes[] = {
      {512, 569, 629}, {1024, 105, 179}, {1536, 3453, 4977}, {2048, 1557, 2543}};
  for (const auto& [bits, p_gap, q_gap] : kPrimes) {
    if (kSanitized && bits > 1024) break;
    const auto below = [bits = bits](int gap) {
      BignumPtr prime(BN_new());
      BN_set_bit(prime.get(), bits);
      BN_sub_word(prime.get(), gap);
      return prime;
    };
    const RawKey key = RawKey::FromPrimes(below(p_gap).get(), below(q_gap).get());
    const Case test = {&key, key.RaiseToE(key.EdgeInputs()[4])};
    blinding_byte_ = 0xff;
    for (const Plan plan : {Plan::kLatency, Plan::kWide}) {
      ExpectRight(0, Run({&test, 1}, plan), test);
    }
  }
}

// Each row of each warp has an input of its own. The first key fills a block and begins another,
// and the others leave a pair half empty.
TEST_P(KernelTest, WidePlanKeepsItsRowsApart) {
  // Primes that are just long enough for their size are quick to find, and to check.
  for (const int bits : on_emulator() ? std::vector{256} : std::vector{256, 513, 1025, 1537}) {
    const RawKey keys[] = {RawKey::Generate(bits, 256), RawKey::Generate(bits, 200, 3),
                           RawKey::Generate(100, bits)};
    const int counts[] = {rsa::WideTasksPerBlock((bits - 1) / 512) + 1, 3, on_emulator() ? 4 : 83};
    std::vector<Case> cases;
    for (int k = 0; k < 3; ++k) {
      for (int i = 0; i < counts[k]; ++i) cases.push_back({&keys[k], keys[k].RandomInput()});
    }
    // The latency plan shares the workspace, and needs it left as zeros.
    for (const Plan plan : {Plan::kWide, Plan::kLatency}) {
      if (plan == Plan::kLatency && on_emulator()) cases.resize(2);
      const int size = Run(cases, plan);
      for (size_t i = 0; i < cases.size(); ++i) ExpectRight(i, size, cases[i]);
    }
  }
}

// Each task has blocks of its own here, so there are more blocks than rooms. On a GPU, launches of
// two sizes take turns in the same rooms.
TEST_P(KernelTest, StreamsShareTheWidePlansRooms) {
  const RawKey keys[] = {RawKey::Generate(128, 128),
                         RawKey::Generate(on_emulator() ? 96 : 513, 128)};
  int sizes[2] = {};
  int limbs[2] = {};
  for (int k = 0; k < 2; ++k) {
    rsa::KeyImage image;
    sizes[k] = ImageOf(keys[k], image);
    limbs[k] = static_cast<int>(image.exponent_limbs);
    device().StoreKey(k, image);
  }
  const int count = on_emulator() ? 3 : device().info().width + 1;
  std::vector<std::vector<Bytes>> inputs(std::min(device().info().streams, 4));
  for (int stream = 0; stream < std::ssize(inputs); ++stream) {
    const int k = stream % 2;
    for (rsa::Task& each : device().tasks(stream).first(count)) {
      FillTask(each, k, sizes[k], inputs[stream].emplace_back(keys[k].RandomInput()));
    }
  }
  for (int stream = 0; stream < std::ssize(inputs); ++stream) {
    device().Start(stream, {.size = sizes[stream % 2],
                            .plan = Plan::kWide,
                            .count = count,
                            .exponent_limbs = limbs[stream % 2],
                            .wide_rows = 1});
  }
  for (int stream = 0; stream < std::ssize(inputs); ++stream) {
    const RawKey& key = keys[stream % 2];
    AwaitVerdicts(device(), stream, count);
    for (int i = 0; i < count; ++i) {
      ASSERT_EQ(OutputOf(device().tasks(stream)[i], sizes[stream % 2], key.bytes()),
                key.RaiseToD(inputs[stream][i]));
    }
  }
}

// compute-sanitizer runs this one: each plan of each size, with a full and a half-empty block, and
// with a failed check.  The primes are just long enough for their size.
TEST_P(KernelTest, EveryPathOfEveryKernel) {
  damage_first_key_ = [](rsa::KeyImage& image) { image.modulus[1] ^= 1; };
  for (const int bits : {512, 513, 1025, 1537}) {
    const RawKey key = RawKey::Generate(bits, 200);
    const std::vector<Case> cases(3, {&key, key.RandomInput()});
    for (const Plan plan : kAllPlans) {
      const int size = Run(cases, plan);
      ExpectWithheld(0, size);
      ExpectRight(1, size, cases[1]);
      ExpectRight(2, size, cases[2]);
    }
  }
}

// This takes every step that a passing task takes, in few enough rounds for racecheck.
TEST_P(KernelTest, TruncatedExponentIsWithheldByEveryKernel) {
  most_exponent_limbs_ = 2;
  for (const int bits : {512, 513, 1025, 1537}) {
    const RawKey key = RawKey::Generate(bits, 200);
    const std::vector<Case> cases(3, {&key, key.RandomInput()});
    for (const Plan plan : kAllPlans) {
      const int size = Run(cases, plan);
      for (size_t i = 0; i < cases.size(); ++i) ExpectWithheld(i, size);
    }
  }
}

TEST_P(KernelTest, UsesTheBlindingValue) {
  const RawKey& key = RawKey::OfSize(512);
  const Case test = {&key, key.RandomInput()};
  blinding_byte_ = 0;  // Blinds every input to zero.
  for (const Plan plan : kAllPlans) ExpectWithheld(0, Run({&test, 1}, plan));
}

TEST_P(KernelTest, FaultAtAnyStageIsWithheldAndSparesItsNeighbour) {
  // A key that is short for its kernel keeps an unreduced result congruent, so that only the
  // comparison with n can catch it.
  for (const int bits : on_emulator() ? std::vector{768, 1024} : std::vector{768, 2048, 4096}) {
    const RawKey& key = RawKey::OfSize(bits);
    const Case cases[] = {{&key, key.RandomInput()}, {&key, key.RandomInput()}};
    for (const Fault fault : {Fault::kInput, Fault::kReduction, Fault::kBlinding, Fault::kPower,
                              Fault::kRecombination, Fault::kFinalReduction, Fault::kOutput}) {
      SCOPED_TRACE(testing::Message() << bits << " bits, stage " << static_cast<int>(fault));
      ExpectWithheld(0, Run(std::span(cases).first(1), Plan::kLatency, fault));
      for (const Plan plan : {Plan::kThroughput, Plan::kWide}) {
        const int size = Run(cases, plan, fault);
        ExpectWithheld(0, size);
        ExpectRight(1, size, cases[1]);
      }
    }
  }
}

TEST_P(KernelTest, DamagedKeyReleasesNothing) {
  const auto each_of_p = [](auto damage) {
    return [damage](rsa::KeyImage& image) {
      for (auto& halves : image.by_residue) damage(halves[0]);
    };
  };
  const std::function<void(rsa::KeyImage&)> damages[] = {
      [](rsa::KeyImage& image) { image.exponent[1][3] ^= 4; },
      [](rsa::KeyImage& image) { image.modulus[2] ^= 1; },
      [](rsa::KeyImage& image) { image.by_residue[5][0].montgomery.b ^= 1; },
      [](rsa::KeyImage& image) { image.by_residue[7][1].crt_factor.a ^= 1; },
      // Zeros would make both sides of a careless check vanish.
      each_of_p([](rsa::KeyConstants& constants) { constants.a_squared = {}; }),
      each_of_p([](rsa::KeyConstants& constants) { constants = {}; }),
  };
  const RawKey& key = RawKey::OfSize(1024);
  const Case test = {&key, key.RandomInput()};
  for (const auto& damage : damages) {
    damage_first_key_ = damage;
    ExpectWithheld(0, Run({&test, 1}, Plan::kThroughput));
  }
}

TEST_P(KernelTest, DamagedWideKeyReleasesNothing) {
  const std::function<void(rsa::WideKey&)> damages[] = {
      [](rsa::WideKey& key) { key.modulus_inverse ^= 2; },
      [](rsa::WideKey& key) { key.halves[0].own[5].a ^= 1; },
      [](rsa::WideKey& key) { key.halves[1].own[5].b ^= 1; },
      [](rsa::WideKey& key) { key.halves[0].crt_factor[7].a ^= 1; },
      [](rsa::WideKey& key) { key.halves[1].one[19] ^= 1; },
      [](rsa::WideKey& key) { key.halves[0].other_prime[2] ^= 1; },
      [](rsa::WideKey& key) { key.halves[1].schedule[3] ^= 0x0f; },
      // Zeros would make both sides of a careless check vanish.
      [](rsa::WideKey& key) { std::ranges::fill(key.halves[0].a_squared, rsa::Residue()); },
      [](rsa::WideKey& key) { key.halves[0] = {}; },
      [](rsa::WideKey& key) { key.halves[0] = key.halves[1]; },
  };
  const RawKey& key = RawKey::OfSize(512);
  const Case test = {&key, key.RandomInput()};
  for (const auto& damage : damages) {
    damage_first_key_ = [&](rsa::KeyImage& image) { damage(image.wide); };
    ExpectWithheld(0, Run({&test, 1}, Plan::kWide));
  }
}

TEST_P(KernelTest, DamagedKeyReleasesNothingFromTheLatencyPlan) {
  rsa::KeyImage other;
  const RawKey other_key = RawKey::Generate(256, 256);
  ImageOf(other_key, other);
  const std::function<void(rsa::KeyImage&)> damages[] = {
      [](rsa::KeyImage& image) { image.modulus[0] ^= 1; },
      [](rsa::KeyImage& image) { image.modulus[2] ^= 1; },
      [](rsa::KeyImage& image) { image.latency[1].digits[3] ^= 4; },
      [](rsa::KeyImage& image) { image.latency[0].quotients[3].word[2] ^= 1; },
      [](rsa::KeyImage& image) { image.latency[1].own[8] ^= 1; },
      [](rsa::KeyImage& image) { image.latency[1].diagonal[62] ^= 1; },
      [](rsa::KeyImage& image) { image.latency[0].crt_factor[33] ^= 1; },
      [](rsa::KeyImage& image) { image.latency[1].over_own[126] ^= 1; },
      // These leave every number in range, so that only the check can tell.
      [](rsa::KeyImage& image) { std::ranges::fill(image.latency[0].crt_factor, 0); },
      [](rsa::KeyImage& image) { image.latency[0] = {}; },
      [](rsa::KeyImage& image) { image.latency[0] = image.latency[1]; },
      [&](rsa::KeyImage& image) { image.latency[1] = other.latency[1]; },
      // Zeros would make the quotients of a careless check vanish.
      [](rsa::KeyImage& image) {
        image.latency[0].digits[3] ^= 4;
        std::ranges::fill(image.latency[0].over_own, 0);
      },
  };
  const RawKey& key = RawKey::OfSize(512);
  const Case test = {&key, key.RandomInput()};
  for (const auto& damage : damages) {
    SCOPED_TRACE(&damage - damages);
    damage_first_key_ = damage;
    ExpectWithheld(0, Run({&test, 1}, Plan::kLatency));
  }
}

// A kernel that read the input twice would often find two values, and fail its check.
TEST_P(KernelTest, InputThatKeepsChangingIsReadOnce) {
  if (kSanitized) GTEST_SKIP() << "this races on purpose";
  const RawKey& key = RawKey::OfSize(512);
  rsa::KeyImage image;
  const int size = ImageOf(key, image);
  device().StoreKey(0, image);
  Bytes inputs[2] = {key.RandomInput()};
  inputs[0][0] = 1;
  inputs[1] = inputs[0];
  inputs[1].back() ^= 1;
  const Bytes outputs[] = {key.RaiseToD(inputs[0]), key.RaiseToD(inputs[1])};

  for (int round = 0; round < 24; ++round) {
    FillTask(task(0), 0, size, inputs[0]);
    device().Start(0, {size, round % 2 == 0 ? Plan::kLatency : Plan::kThroughput, 1});
    volatile uint8_t& last = BytesOf(task(0).input, size).back();
    while (VerdictOf(task(0)) == kTaskPending) last = last ^ 1;
    ASSERT_EQ(task(0).verdict, kTaskPassed);
    const Bytes output = OutputOf(task(0), size, key.bytes());
    EXPECT_TRUE(output == outputs[0] || output == outputs[1]);
  }
}

// On a GPU most of these blocks wait for a multiprocessor, so the halves of a task start far apart.
TEST_P(KernelTest, HalvesMeetInALaunchThatOverfillsTheDevice) {
  const int bits = on_emulator() ? 256 : 1024;
  const RawKey keys[] = {RawKey::Generate(bits, bits), RawKey::Generate(bits / 2 + 1, 200, 3)};
  std::vector<Case> cases(on_emulator() ? 9 : 4 * device().info().width + 1);
  for (size_t i = 0; i < cases.size(); ++i) cases[i] = {&keys[i % 2], keys[i % 2].RandomInput()};
  const int size = Run(cases, Plan::kLatency);
  for (size_t i = 0; i < cases.size(); ++i) ExpectRight(i, size, cases[i]);
}

TEST_P(KernelTest, WipedKeyIsGone) {
  const RawKey& key = RawKey::OfSize(512);
  const Case test = {&key, key.RandomInput()};
  const int size = Run({&test, 1}, Plan::kLatency);
  ExpectRight(0, size, test);
  device().WipeKey(0);
  FillTask(task(0), 0, size, test.input);
  device().Start(0, {.size = size, .count = 1});
  AwaitVerdicts(device(), 0, 1);
  ExpectWithheld(0, size);
}

GPUSSL_ON_EACH_DEVICE(KernelTest);

// A word that is congruent to the right one, but too large, still gives the right result. This one
// enters the matrix as it is, so it breaks the bound whatever the key.
TEST(BoundsDeathTest, EmulatorEndsALaunchThatBreaksOne) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer takes long to start a second process";
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const auto run = [] {
    const RawKey& key = RawKey::OfSize(512);
    rsa::KeyImage image;
    const int size = ImageOf(key, image);
    const rsa::LatencyTables& tables = rsa::BasisFor(size).tables->latency;
    image.latency[0].diagonal[0] += 2 * tables.by_slot[0].prime.value;
    const auto device = OpenRsaDevice(kEmulator, DeviceUse::kCalls);
    device->StoreKey(0, image);
    FillTask(device->tasks(0)[0], 0, size, key.RandomInput());
    device->Start(0, {size, Plan::kLatency, 1});
    AwaitVerdicts(*device, 0, 1);
  };
  EXPECT_DEATH(run(), "broke its bound .*chain_matrix.h");
}

// ExponentOf takes the steps of a schedule with 1 for the base, and adding for multiplying.
BignumPtr ExponentOf(std::span<const uint16_t> schedule) {
  BignumPtr exponent(BN_new());
  for (auto plan = schedule.rbegin(); plan != schedule.rend(); ++plan) {
    for (int position = 0; position < rsa::kWidePeriod; ++position) {
      if ((*plan >> position & 1) != 0) {
        BN_add_word(exponent.get(), 2 * std::countr_zero(uint32_t{*plan} >> 8) + 1);
      } else {
        BN_lshift1(exponent.get(), exponent.get());
      }
    }
  }
  return exponent;
}

// All ones have the most windows, and every third bit the most that are shortest.
TEST(KeySetupTest, ScheduleSpellsAnyExponentInItsPeriods) {
  rsa::PrivateKey key = {};
  CopyKey(RawKey::OfSize(512).numbers(), key);
  std::mt19937 random(1);
  const std::function<uint32_t(int)> patterns[] = {
      [](int) { return 0U; }, [](int) { return ~0U; }, [](int) { return 1U << 31; },
      [](int limb) { return 0x49249249U << limb % 3; }, [&](int) { return random(); }};
  for (int limbs = 1; limbs <= rsa::kMaxPrimeLimbs; ++limbs) {
    for (const auto& pattern : patterns) {
      rsa::KeyImage image = {};
      for (int limb = 0; limb < limbs; ++limb) image.exponent[0][limb] = pattern(limb);
      rsa::PrepareWideKey(key, (limbs - 1) / rsa::PrimeLimbs(0), image);
      const BignumPtr expected(
          BN_lebin2bn(reinterpret_cast<const uint8_t*>(image.exponent[0]), 4 * limbs, nullptr));
      const auto schedule = std::span(image.wide.halves[0].schedule).first(rsa::WidePeriods(limbs));
      EXPECT_EQ(BN_cmp(ExponentOf(schedule).get(), expected.get()), 0) << limbs;
    }
  }
}

TEST(KeySetupTest, RefusesImpossibleKeys) {
  rsa::PrivateKey good = {};
  CopyKey(RawKey::OfSize(1024).numbers(), good);
  rsa::KeyImage image;
  EXPECT_EQ(rsa::PrepareKey(good, image), 0);

  for (const uint32_t bits : {0U, 1U, 2049U, ~0U}) {
    rsa::PrivateKey key = good;
    key.prime_bits[1] = bits;
    EXPECT_EQ(rsa::PrepareKey(key, image), std::nullopt) << bits;
  }
  good.modulus[7] ^= 2;
  EXPECT_EQ(rsa::PrepareKey(good, image), std::nullopt);
}

}  // namespace
}  // namespace gpussl::test
