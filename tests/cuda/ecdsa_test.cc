// The ECDSA kernels, driven directly, against OpenSSL's arithmetic.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <map>
#include <set>
#include <utility>

#include "batching/common/devices/open.h"
#include "cuda/ec/task.h"
#include "tests/cuda/chosen_nonces.h"
#include "tests/support/direct_family.h"
#include "tests/support/each_device.h"
#include "tests/support/plain_ecdsa.h"
#include "tests/support/waiting.h"

namespace gpussl::test {
namespace {

using ec::Fault;

constexpr int kLatency = 0;
constexpr int kThroughput = 1;
constexpr int kMostTasks = 4096;

struct Case {
  Bytes d, digest;
};

// One curve on a device, and the plan to take.
struct Rig {
  Rig(const Scheme& scheme, int device_number)
      : curve(scheme), device(scheme, device_number, kMostTasks) {}

  [[nodiscard]] std::vector<Case> RandomCases(size_t count) const {
    const Bytes keys[] = {curve.RandomScalar(), curve.RandomScalar(), curve.RandomScalar()};
    std::vector<Case> cases(count);
    for (size_t i = 0; i < count; ++i) cases[i] = {keys[i % 3], RandomBytes(curve.bytes())};
    return cases;
  }

  void Run(const std::vector<Case>& cases, Fault fault = Fault::kNone) {
    for (int i = 0; i < std::ssize(cases); ++i) {
      const void*& key = images[cases[i].d];
      if (key == nullptr) key = device.Upload(device.ImageOf(cases[i].d));
      device.Stage(i, key, cases[i].digest);
    }
    device.Run(plan, static_cast<int>(cases.size()), static_cast<uint32_t>(fault));
  }

  void ExpectRight(int i, const Case& test) const {
    EXPECT_TRUE(device.Passed(i)) << "task " << i;
    const Bytes k = curve.Nonce(test.d, device.seed(), i, test.digest);
    EXPECT_EQ(device.OutputOf(i), curve.Sign(test.d, test.digest, k)) << "task " << i;
  }

  void ExpectWithheld(int i) const {
    EXPECT_FALSE(device.Passed(i)) << "task " << i;
    EXPECT_EQ(device.OutputOf(i), Bytes(2 * curve.bytes())) << "task " << i;
  }

  PlainEcdsa curve;
  DirectFamily device;
  int plan = kLatency;
  std::map<Bytes, const void*> images;
};

void ForEachKernel(int device_number, const std::function<void(Rig&)>& test) {
  for (const char* name : {"p256", "p384"}) {
    Rig rig(*SchemeNamed(name), device_number);
    for (rig.plan = 0; rig.plan < rig.device.plans(); ++rig.plan) {
      SCOPED_TRACE(std::string(name) + ", plan " + std::to_string(rig.plan));
      test(rig);
    }
  }
}

class EcdsaTest : public EachDevice {};

// The counts leave a block, and a warp, part full.
TEST_P(EcdsaTest, EachSignatureIsTheOneThatItsSeedGives) {
  ForEachKernel(device_number(), [](Rig& rig) {
    const int most = !on_emulator() ? 1301 : rig.plan == kThroughput && !kSanitized ? 419 : 3;
    for (const int count : {1, most}) {
      const std::vector<Case> cases = rig.RandomCases(count);
      rig.Run(cases);
      for (int i = 0; i < count && !HasFailure(); i += i < 70 ? 1 : 7) rig.ExpectRight(i, cases[i]);
      rig.ExpectRight(count - 1, cases.back());
      for (int i = 0; i < count; ++i) ASSERT_TRUE(rig.device.Passed(i)) << "task " << i;
    }
  });
}

TEST_P(EcdsaTest, DigestsOfAnyLengthAndEdgeKeys) {
  ForEachKernel(device_number(), [](Rig& rig) {
    const size_t bytes = rig.curve.bytes();
    const Bytes last = rig.curve.OrderPlus(-1);
    std::vector<Case> cases = {{last, rig.curve.OrderPlus(0)},
                               {last, last},
                               {rig.curve.Negated(last), Bytes(bytes, 0xff)},
                               {rig.curve.Negated(last), Bytes(bytes)}};
    for (const size_t length : std::set<size_t>{0, 1, 20, 30, bytes - 1, bytes + 1, 128}) {
      cases.push_back({rig.curve.RandomScalar(), RandomBytes(length)});
    }
    rig.Run(cases);
    for (int i = 0; i < std::ssize(cases); ++i) {
      rig.ExpectRight(i, cases[i]);
      EXPECT_TRUE(rig.curve.Verifies(cases[i].d, cases[i].digest, rig.device.OutputOf(i))) << i;
    }
  });
}

TEST_P(EcdsaTest, AFaultAtAnyStageIsCaughtAndSparesTheRest) {
  ForEachKernel(device_number(), [](Rig& rig) {
    const std::vector<Case> cases = rig.RandomCases(rig.plan == kLatency ? 1 : 2);
    for (const Fault fault : {Fault::kNonce, Fault::kScalar, Fault::kDigest, Fault::kTerm,
                              Fault::kDivisionByZ, Fault::kDivisionByNonce, Fault::kR, Fault::kS}) {
      SCOPED_TRACE(static_cast<int>(fault));
      rig.Run(cases, fault);
      rig.ExpectWithheld(0);
      if (cases.size() > 1) rig.ExpectRight(1, cases[1]);
    }
  });
}

// A signature with one bit of d changed would show what that bit is.
TEST_P(EcdsaTest, DamageToAKeyOrATableIsCaught) {
  ForEachKernel(device_number(), [](Rig& rig) {
    const std::vector<Case> cases = rig.RandomCases(1);
    for (const size_t at : {offsetof(ec::KeyImage, d), offsetof(ec::KeyImage, d_times_r)}) {
      Bytes image = rig.device.ImageOf(cases[0].d);
      image[at + 5] ^= 4;
      rig.images[cases[0].d] = rig.device.Upload(image);
      rig.Run(cases);
      rig.ExpectWithheld(0);
    }
    rig.images[cases[0].d] = rig.device.Upload(Bytes(sizeof(ec::KeyImage)));  // It has been wiped.
    rig.Run(cases);
    rig.ExpectWithheld(0);
    rig.images.clear();

    const auto right = rig.device.family().TablesOf(rig.curve.bytes() == 32 ? 0 : 1);
    for (const bool is_blank : {false, true}) {
      Bytes tables(right.size());
      if (!is_blank) std::memcpy(tables.data(), right.data(), right.size());
      if (!is_blank)
        std::ranges::for_each(std::span(tables).first(tables.size() - 1024),
                              [](uint8_t& byte) { byte ^= 1; });
      const void* const before =
          std::exchange(rig.device.arguments().tables, rig.device.Upload(tables));
      rig.Run(cases);
      rig.ExpectWithheld(0);
      rig.device.arguments().tables = before;
    }
  });
}

TEST_P(EcdsaTest, ARequestForRfc6979GetsNoOtherNonce) {
  ForEachKernel(device_number(), [](Rig& rig) {
    const void* const key = rig.device.Upload(rig.device.ImageOf(rig.curve.RandomScalar()));
    rig.device.Stage(0, key, RandomBytes(32), NID_sha256);
    rig.device.Run(rig.plan, 1);
    rig.ExpectWithheld(0);
  });
}

// This is what a cloned machine might do. The two tasks of a launch are alike but for their place.
TEST_P(EcdsaTest, ASeedThatRepeatsGivesANonceAgainOnlyForTheSameSignature) {
  ForEachKernel(device_number(), [](Rig& rig) {
    const std::vector<Case> some = rig.RandomCases(2);
    std::set<Bytes> nonces;
    for (const Case& each :
         {some[0], Case{some[0].d, some[1].digest}, Case{some[1].d, some[0].digest}}) {
      rig.Run({each, each});
      for (const int i : {0, 1})
        nonces.insert(rig.curve.NonceIn(each.d, each.digest, rig.device.OutputOf(i)));
    }
    EXPECT_EQ(nonces.size(), 6U);
  });
}

// The most standard deviations by which a bit's count of ones is from a half. Both orders are
// within 2^-32 of a power of two, so every bit of a uniform nonce is fair.
double WorstBias(const std::set<Bytes>& nonces) {
  const auto count = static_cast<double>(nonces.size());
  double worst = 0;
  for (size_t bit = 0; bit < 8 * nonces.begin()->size(); ++bit) {
    const auto ones = std::ranges::count_if(
        nonces, [&](const Bytes& k) { return (k[bit / 8] >> bit % 8 & 1) != 0; });
    worst = std::max(worst, std::abs(2 * static_cast<double>(ones) - count) / std::sqrt(count));
  }
  return worst;
}

// AddNonces starts the driver anew, and has it sign one digest again and again.
void AddNonces(const Scheme& scheme, int device_number, const Case& test, const Trial& trial,
               int count, std::set<Bytes>& nonces) {
  const PlainEcdsa curve(scheme);
  const auto kernel = OpenFamily(FamilyNumbered(scheme.kernel_family), scheme.kernel_family,
                                 ProcessorsOf(device_number), DeviceUse::kPayloads, &trial);
  const SigningKernel::KeyIndex key = kernel->StoreKey(test.d).key;
  BlindingSource unused;
  for (const int stream : {0, 1, 0}) {
    for (int i = 0; i < count; ++i) {
      std::ranges::copy(
          test.digest,
          kernel->Stage({stream, i, scheme}, {key, test.digest.size()}, unused).begin());
    }
    kernel->Start(stream, scheme, count, {});
    for (int i = 0; i < count; ++i) {
      const SigningKernel::Task task = {stream, i, scheme};
      ASSERT_TRUE(
          Eventually([&] { return kernel->VerdictOf(task) != SigningKernel::Verdict::kPending; }));
      ASSERT_EQ(kernel->VerdictOf(task), SigningKernel::Verdict::kPassed);
      const std::span<uint8_t> output = kernel->OutputOf(task, 0);
      const Bytes k = curve.NonceIn(test.d, test.digest, {output.begin(), output.end()});
      ASSERT_TRUE(nonces.insert(k).second) << "a nonce came twice";
      kernel->Wipe(task);
    }
  }
}

TEST_P(EcdsaTest, NoncesNeitherRepeatNorLeanAcrossLaunchesAndRestarts) {
  constexpr double kOnceInAMillion = 6.2;  // With 640 bits to try.
  for (const char* name : {"p256", "p384"}) {
    const Scheme& scheme = *SchemeNamed(name);
    const Case test = {PlainEcdsa(scheme).RandomScalar(), RandomBytes(32)};
    std::set<Bytes> nonces;
    AddNonces(scheme, device_number(), test, {kLatency}, on_emulator() ? 2 : 300, nonces);
    AddNonces(scheme, device_number(), test, {kThroughput}, on_emulator() ? 64 : 700, nonces);
    ASSERT_FALSE(HasFailure());
    EXPECT_LT(WorstBias(nonces), kOnceInAMillion);

    std::set<Bytes> short_ones;
    for (Bytes k : nonces) {
      k[0] &= 0x7f;
      short_ones.insert(k);
    }
    EXPECT_GT(WorstBias(short_ones), kOnceInAMillion) << "the planted bias went unseen";
  }
}

GPUSSL_ON_EACH_DEVICE(EcdsaTest);

// Runs of ones and zeros give the largest and smallest digits, and the longest carries. Twice the
// end of n, or its negative, is where a sum could become a doubling.
std::vector<Bytes> EdgeNonces(const PlainEcdsa& curve) {
  const auto bits = static_cast<int>(8 * curve.bytes());
  const auto from = [&](const std::function<void(BIGNUM*)>& set) {
    const BignumPtr number(BN_new());
    set(number.get());
    return curve.Reduced(ToBytes(number.get(), curve.bytes() + 1));
  };
  std::vector<Bytes> nonces = {Bytes(curve.bytes(), 0x55), Bytes(curve.bytes(), 0x33)};
  const BignumPtr n = ToNumber(curve.OrderPlus(0));
  for (const int window : {7, 8, 9}) {
    nonces.push_back(
        from([&](BIGNUM* x) { BN_set_word(x, 2 * BN_mod_word(n.get(), 1 << window)); }));
    nonces.push_back(from([&](BIGNUM* x) {
      for (int bit = (bits - 1) / window * window; bit < bits; ++bit) BN_set_bit(x, bit + 1);
    }));
  }
  for (const int bit : {1, 2, 9, 32, 63, 96, 224, bits - 1}) {
    nonces.push_back(from([&](BIGNUM* x) { BN_set_bit(x, bit); }));
    nonces.push_back(from([&](BIGNUM* x) {
      for (int i = 0; i < bit; ++i) BN_set_bit(x, i);
    }));
  }
  for (size_t i = 0, count = nonces.size(); i < count; i += 2)
    nonces.push_back(curve.Negated(nonces[i]));
  return nonces;
}

void ChooseNonces(Rig& rig) {
  rig.device.plan(rig.plan).kernels[0].emulated =
      WithDigestsAsNonces(rig.curve.bytes() == 32 ? 0 : 1, rig.plan);
}

// A busy host makes launches seem slow, and a plan that was given up for that is never timed again.
TEST(EcdsaPlans, ALoneCallKeepsToTheLatencyPlanHoweverSlowItHasSeemed) {
  const Scheme& scheme = *SchemeNamed("p384");
  const auto kernel = OpenKernel(scheme.kernel_family, ProcessorsOf(kEmulator), DeviceUse::kCalls);
  const SigningKernel::KeyIndex key = kernel->StoreKey(PlainEcdsa(scheme).RandomScalar()).key;
  const SigningKernel::Task task = {0, 0, scheme};
  BlindingSource randomness;
  const auto sign = [&] {
    std::ranges::fill(kernel->Stage(task, {key, 48}, randomness), 1);
    const Duration expected = kernel->Start(0, scheme, 1, {1}).last;
    EXPECT_TRUE(
        Eventually([&] { return kernel->VerdictOf(task) == SigningKernel::Verdict::kPassed; }));
    return expected;
  };
  sign();
  for (int i = 0; i < 1000; ++i) kernel->Learn(0, 1h, /*alone=*/true);
  EXPECT_GT(sign(), 50min);
  kernel->Learn(0, 1us, /*alone=*/true);
  EXPECT_EQ(kernel->LatencyOf(scheme), 1us);
}

TEST(EcdsaEdges, ChosenNonces) {
  ForEachKernel(kEmulator, [](Rig& rig) {
    ChooseNonces(rig);
    const Bytes d = rig.curve.RandomScalar();
    std::vector<Case> cases;
    for (Bytes& k : EdgeNonces(rig.curve)) cases.push_back({d, std::move(k)});
    if (kSanitized) cases.resize(4);  // No address depends on a value.
    rig.Run(cases);
    for (int i = 0; i < std::ssize(cases); ++i) {
      EXPECT_EQ(rig.device.OutputOf(i), rig.curve.Sign(d, cases[i].digest, cases[i].digest)) << i;
    }
  });
}

// A zero also stands for a fault in the division that a block shares.
TEST(EcdsaEdges, ANonceOfZeroReleasesNothingWrong) {
  ForEachKernel(kEmulator, [](Rig& rig) {
    ChooseNonces(rig);
    std::vector<Case> cases = rig.RandomCases(2);
    cases[0].digest.assign(rig.curve.bytes(), 0);
    cases[1].digest = rig.curve.RandomScalar();
    rig.Run(cases);
    rig.ExpectWithheld(0);
    if (rig.plan == kThroughput) return rig.ExpectWithheld(1);
    EXPECT_EQ(rig.device.OutputOf(1), rig.curve.Sign(cases[1].d, cases[1].digest, cases[1].digest));
  });
}

TEST(EcdsaEdges, OnlyAScalarBelowTheOrderIsAKey) {
  for (const char* name : {"p256", "p384"}) {
    const Scheme& scheme = *SchemeNamed(name);
    const PlainEcdsa curve(scheme);
    const Family& family = FamilyNumbered(scheme.kernel_family);
    for (const Bytes& bad :
         {Bytes(curve.bytes()), curve.OrderPlus(0), curve.OrderPlus(1), Bytes(curve.bytes(), 0xff),
          Bytes(), Bytes(curve.bytes() - 1, 1), Bytes(curve.bytes() + 1, 1)}) {
      EXPECT_FALSE(family.Prepare(bad));
    }
    EXPECT_EQ(family.Prepare(curve.OrderPlus(-1)).value().size, scheme.kernel_size);
  }
}

}  // namespace
}  // namespace gpussl::test
