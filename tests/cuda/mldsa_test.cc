// The ML-DSA kernels, driven directly, against a plain signer and against OpenSSL's.
#include <gtest/gtest.h>
#include <openssl/sha.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "batching/common/system/private_context.h"
#include "batching/schemes/private_key.h"
#include "cuda/mldsa/checker.h"
#include "tests/support/direct_family.h"
#include "tests/support/each_device.h"
#include "tests/support/plain_mldsa.h"
#include "tests/support/waiting.h"

namespace gpussl::test {
namespace {

using mldsa::Fault;
using Attempt = PlainMldsa::Attempt;

constexpr int kLatency = 0;
constexpr int kThroughput = 1;
constexpr int kSets = std::size(PlainMldsa::kSets);

Bytes Numbered(int number, size_t size = 64) {
  Bytes bytes(size);
  std::memcpy(bytes.data(), &number, sizeof(number));
  return bytes;
}

// With the key whose seed is zeros, these values of mu take rare paths, as each test confirms. They
// were found by counting.
struct Rarities {
  int at_limit[3], past_limit[3];  // Of z, r0 and the hints.
  int only_z_too_large;            // In the first attempt.
  int one_attempt;
};
constexpr Rarities kRarities[kSets] = {{{182, 27, 219}, {1033, 20, 1915}, 2, 4},
                                       {{79, 5, 616}, {1889, 8, 1439}, 3, 2},
                                       {{6, 766, 17}, {397, 124, 100}, 14, 1}};
constexpr int kManyAttemptsFor65 = 1899;

struct Case {
  Bytes mu;
  int key = 0;
  uint32_t variant = mldsa::kDeterministic;
};

// One set of parameters on a device, with two keys, and the plan to take.
struct Rig {
  Rig(int its_set, int device_number, int max_batch)
      : set(its_set),
        parameters(PlainMldsa::kSets[set]),
        scheme(*SchemeNamed(parameters.name)),
        device(scheme, device_number, max_batch) {
    for (const int seed : {0, 1}) AddKey(PlainMldsa(parameters, Numbered(seed, 32)));
  }

  int AddKey(const PlainMldsa& key, const Bytes& image = {}) {
    keys.push_back(key);
    images.push_back(device.Upload(image.empty() ? device.ImageOf(key.PrivateKey()) : image));
    return static_cast<int>(keys.size()) - 1;
  }

  void Run(const std::vector<Case>& cases, Fault fault = Fault::kNone) {
    for (int i = 0; i < std::ssize(cases); ++i) {
      device.Stage(i, images[cases[i].key], cases[i].mu, cases[i].variant);
    }
    device.Run(plan, static_cast<int>(cases.size()), static_cast<uint32_t>(fault));
  }

  // ExpectRight returns the attempts that the task must have taken.
  std::vector<Attempt> ExpectRight(int i, const Case& test, size_t first_place = 8) const {
    Bytes rnd(32);
    if (test.variant == mldsa::kHedged) {
      std::ranges::transform(device.seed(), Numbered(i, 32), rnd.begin(), std::bit_xor());
    }
    const PlainMldsa::Signed expected = keys[test.key].Sign(test.mu, rnd, first_place);
    EXPECT_TRUE(device.Passed(i)) << "task " << i;
    EXPECT_TRUE(device.OutputOf(i) == expected.signature) << "task " << i;
    return expected.attempts;
  }

  std::vector<Attempt> RunAndExpectRight(const Case& test) {
    Run({test});
    return ExpectRight(0, test);
  }

  void ExpectWithheld(int i) const {
    EXPECT_FALSE(device.Passed(i));
    EXPECT_TRUE(device.OutputOf(i) == Bytes(scheme.longest_output));
  }

  const int set;
  const PlainMldsa::Parameters& parameters;
  const Scheme& scheme;
  DirectFamily device;
  int plan = kLatency;
  std::vector<PlainMldsa> keys;
  std::vector<const void*> images;
};

class MldsaTest : public EachDevice {
 protected:
  static void ForEachKernel(const std::function<void(Rig&)>& test, int max_batch = 8) {
    for (int set = 0; set < kSets; ++set) {
      Rig rig(set, device_number(), max_batch);
      for (rig.plan = 0; rig.plan < rig.device.plans(); ++rig.plan) {
        SCOPED_TRACE(std::string(rig.parameters.name) + ", plan " + std::to_string(rig.plan));
        test(rig);
        if (HasFailure()) return;
      }
    }
  }
};

// For throughput, the most gives a warp more requests than it has seats, and leaves one part full.
TEST_P(MldsaTest, EachSignatureIsTheStandardsForItsRnd) {
  const int most_for[] = {on_emulator() ? 2 : 256, on_emulator() ? 67 : 10001};
  const auto test = [&](Rig& rig) {
    for (const int count : {1, 5, most_for[rig.plan]}) {
      if (count > most_for[rig.plan]) continue;
      std::vector<Case> cases(count);
      for (int i = 0; i < count; ++i) {
        cases[i] = {Numbered(i + 7), i / 3 % 2,
                    i % 2 == 0 ? mldsa::kHedged : mldsa::kDeterministic};
      }
      rig.Run(cases);
      for (int i = 0; i < count; ++i) ASSERT_TRUE(rig.device.Passed(i)) << "task " << i;
      for (int i = count - 1; i >= 0 && !HasFailure();
           i -= (count / (on_emulator() ? 15 : 40)) | 1) {
        rig.ExpectRight(i, cases[i]);
      }
    }
  };
  ForEachKernel(test, most_for[kThroughput]);
}

// These are how the SHA-256 of OpenSSL 3.5's deterministic signatures of "abc" start.
TEST_P(MldsaTest, KnownAnswers) {
  ForEachKernel([](Rig& rig) {
    const Bytes known[kSets] = {{0x9b, 0x02, 0x75, 0x0a, 0xa6, 0xe5, 0x2f, 0x34},
                                {0xb2, 0xe6, 0x9a, 0x2f, 0xcf, 0xb0, 0x98, 0xaa},
                                {0x21, 0x00, 0x52, 0x9a, 0x9b, 0x75, 0xb8, 0xcf}};
    rig.RunAndExpectRight({rig.keys[0].MuOf({'a', 'b', 'c'})});
    Bytes digest(SHA256_DIGEST_LENGTH);
    SHA256(rig.device.OutputOf(0).data(), rig.scheme.longest_output, digest.data());
    digest.resize(known[rig.set].size());
    EXPECT_EQ(digest, known[rig.set]);
  });
}

bool OpenSslVerifies(EVP_PKEY* key, const Bytes& mu, const Bytes& signature) {
  int yes = 1;
  const OSSL_PARAM parameters[] = {OSSL_PARAM_construct_int("mu", &yes), OSSL_PARAM_END};
  const MdCtxPtr context(EVP_MD_CTX_new());
  return EVP_DigestVerifyInit_ex(context.get(), nullptr, nullptr, PrivateContext(), nullptr, key,
                                 parameters) == 1 &&
         EVP_DigestVerify(context.get(), signature.data(), signature.size(), mu.data(),
                          mu.size()) == 1;
}

TEST_P(MldsaTest, OpenSslGivesTheSameBytesAndVerifiesTheHedged) {
  if (OpenSSL_version_num() < 0x30500000) GTEST_SKIP() << "needs OpenSSL 3.5";
  ForEachKernel([](Rig& rig) {
    const PkeyPtr key = GenerateKey(rig.scheme);
    const std::unique_ptr<PrivateKey> twin = OpenPrivateKey(key.get());
    DeviceKeyBytes bytes;
    rig.images[0] =
        rig.device.Upload(rig.device.ImageOf({bytes.data(), twin->CopyForDevice(bytes)}));
    const Bytes mu = RandomBytes(64);
    rig.Run({{mu}, {mu, 0, mldsa::kHedged}});

    Bytes expected(rig.scheme.longest_output);
    ASSERT_EQ(twin->Run({.variant = mldsa::kDeterministic, .input = mu}, expected).outcome,
              Outcome::kDone);
    EXPECT_TRUE(rig.device.OutputOf(0) == expected);
    EXPECT_TRUE(rig.device.OutputOf(1) != expected);
    EXPECT_TRUE(OpenSslVerifies(key.get(), mu, rig.device.OutputOf(1)));
  });
}

TEST_P(MldsaTest, EachLimitIsExact) {
  ForEachKernel([](Rig& rig) {
    // The plans share these steps, and the first is slow to emulate.
    if (on_emulator() && rig.plan == kLatency && rig.set != 1) return;
    constexpr int64_t Attempt::*kSizes[] = {&Attempt::z, &Attempt::r0, &Attempt::hints};
    for (int i = 0; i < 3; ++i) {
      const Rarities& rare = kRarities[rig.set];
      EXPECT_EQ(rig.RunAndExpectRight({Numbered(rare.at_limit[i])}).back().*kSizes[i], 0);
      const auto is_just_past = [&](Attempt attempt) {
        attempt.*kSizes[i] -= 1;
        return attempt.*kSizes[i] == 0 && std::max({attempt.z, attempt.r0, attempt.hints}) == 0;
      };
      EXPECT_TRUE(
          std::ranges::any_of(rig.RunAndExpectRight({Numbered(rare.past_limit[i])}), is_just_past));
    }
  });
}

// No key that the standard makes is likely to reach this limit. So a multiple of 2^d moves from t1
// to t0, which leaves t as it was. A constant's transform is that constant in every place.
TEST_P(MldsaTest, AnAttemptWhoseCT0IsTooLargeIsRejected) {
  constexpr int64_t kMoved = 8 << mldsa::kDroppedBits;
  using Set = mldsa::Set<0>;
  Rig rig(Set::kIndex, device_number(), 1);
  PlainMldsa key = rig.keys[0];
  Bytes bytes = rig.device.ImageOf(key.PrivateKey());
  const auto image = std::make_unique<mldsa::KeyImage<Set>>();
  std::memcpy(image.get(), bytes.data(), bytes.size());
  for (mldsa::StoredPoly* stored : {&image->t0[0], &image->matrix[0][Set::kColumns]}) {
    for (int i = 0; i < mldsa::kDegree; ++i) {
      int32_t& x = stored->at[i / 128][i / 4 % 32].at[i % 4];
      x = static_cast<int32_t>((x + mldsa::kQ / 2 + (kMoved << 24)) % mldsa::kQ) - mldsa::kQ / 2;
    }
  }
  std::memcpy(bytes.data(), image.get(), bytes.size());
  key.AddToT0(kMoved);
  const int moved = rig.AddKey(key, bytes);

  const auto is_only_fault = [](const Attempt& attempt) {
    return attempt.ct0 > 0 && std::max({attempt.z, attempt.r0, attempt.hints}) <= 0;
  };
  int number = 0;
  while (std::ranges::none_of(key.Sign(Numbered(number)).attempts, is_only_fault)) ++number;
  for (rig.plan = 0; rig.plan < rig.device.plans(); ++rig.plan) {
    rig.RunAndExpectRight({Numbered(number), moved});
  }
}

TEST_P(MldsaTest, ARequestGoesOnAfterAllItsFirstAttemptsAreRejected) {
  Rig rig(1, device_number(), 1);
  for (rig.plan = 0; rig.plan < rig.device.plans(); ++rig.plan) {
    EXPECT_GT(rig.RunAndExpectRight({Numbered(kManyAttemptsFor65)}).size(), 33U);
  }
}

TEST_P(MldsaTest, SampleInBallGoesOnIntoASecondBlock) {
  ForEachKernel([](Rig& rig) {
    ASSERT_LT(8 * mldsa::kShortBlockWords, rig.parameters.tau);
    const std::vector<Case> cases = {{Numbered(5)}, {Numbered(kRarities[rig.set].one_attempt)}};
    rig.Run(cases, Fault::kShortBlock);
    rig.ExpectRight(0, cases[0], 8 * (mldsa::kRate - mldsa::kShortBlockWords));
    rig.ExpectRight(1, cases[1]);
  });
}

// With a seed of zeros, the first task's hedged attempts are the deterministic ones. So only
// verification stands between each fault and the output.
TEST_P(MldsaTest, AFaultAtAnyStageIsCaughtAndSparesTheRest) {
  ForEachKernel([](Rig& rig) {
    if (on_emulator() && rig.plan == kLatency && rig.set != 0) return;
    std::ranges::fill(rig.device.seed(), 0);
    const Case damaged = {Numbered(kRarities[rig.set].only_z_too_large), 0, mldsa::kHedged};
    const Case sound = {Numbered(kRarities[rig.set].one_attempt)};
    for (const Fault fault :
         {Fault::kMessage, Fault::kMask, Fault::kCommitment, Fault::kChallenge, Fault::kProduct,
          Fault::kBound, Fault::kHint, Fault::kHintOrder, Fault::kDigest, Fault::kRejection}) {
      SCOPED_TRACE("fault " + std::to_string(static_cast<int>(fault)));
      rig.Run({damaged, sound}, fault);
      rig.ExpectWithheld(0);
      rig.ExpectRight(1, sound);
    }
  });
}

// Such a signature verifies, as the hedged one shows. Beside the right one it gives away the key.
TEST_P(MldsaTest, ADeterministicSignatureWithAWrongMaskIsWithheld) {
  ForEachKernel([](Rig& rig) {
    std::ranges::fill(rig.device.seed(), 0);
    const Bytes mu = Numbered(kRarities[rig.set].one_attempt);
    rig.Run({{mu, 0, mldsa::kHedged}}, Fault::kWholeMask);
    EXPECT_TRUE(rig.device.Passed(0));
    EXPECT_TRUE(rig.device.OutputOf(0) != rig.keys[0].Sign(mu).signature);
    rig.Run({{mu}}, Fault::kWholeMask);
    rig.ExpectWithheld(0);
  });
}

TEST_P(MldsaTest, ADamagedKeyInTheDevicesMemoryIsCaught) {
  ForEachKernel([](Rig& rig) {
    if (on_emulator() && rig.plan == kLatency && rig.set != 0) return;
    // An entry of A, and one of t1. Damage to the secret polynomials leaves no attempt in bounds.
    for (const int polynomial : {1, rig.parameters.l}) {
      Bytes image = rig.device.ImageOf(rig.keys[0].PrivateKey());
      image[polynomial * sizeof(mldsa::StoredPoly)] ^= 1;
      rig.Run({{Numbered(3), rig.AddKey(rig.keys[0], image)}});
      rig.ExpectWithheld(0);
    }
  });
}

TEST_P(MldsaTest, ALaunchLeavesItsWorkspaceAsZerosAndNothingBetweenOutputs) {
  ForEachKernel([](Rig& rig) {
    const size_t size = rig.device.plan(rig.plan).workspace_bytes;
    SigningArguments& arguments = rig.device.arguments();
    void* const watched = rig.device.processor().Pin(size);
    void* const other = std::exchange(arguments.workspace, watched);
    std::memset(arguments.outputs, 0xff, arguments.output_stride);
    rig.Run(std::vector<Case>(on_emulator() && rig.plan == kLatency ? 1 : 6, {Numbered(1)}));
    ASSERT_TRUE(rig.device.Passed(0));

    const Bytes zeros(size);
    const size_t length = rig.scheme.longest_output;
    EXPECT_EQ(
        std::memcmp(arguments.outputs + length, zeros.data(), arguments.output_stride - length), 0);

    // A kernel may go on clearing after its verdicts. It has ended once the next one gives any.
    arguments.workspace = other;
    rig.Run({{Numbered(1)}});
    EXPECT_EQ(std::memcmp(watched, zeros.data(), size), 0);
  });
}

// The same mu each time, so that only rnd can make the signatures differ.
TEST_P(MldsaTest, NoRndRepeatsAcrossTasksLaunchesAndRestarts) {
  const Scheme& scheme = *SchemeNamed("mldsa44");
  const PlainMldsa key(PlainMldsa::kSets[0], Numbered(0, 32));
  const Trial trial = {.plan = kThroughput};
  BlindingSource unused;
  std::set<Bytes> seen;
  size_t made = 0;
  for (int start = 0; start < 2; ++start) {
    const auto kernel = OpenFamily(FamilyNumbered(scheme.kernel_family), scheme.kernel_family,
                                   ProcessorsOf(device_number()), DeviceUse::kCalls, &trial);
    const SigningKernel::Stored stored = kernel->StoreKey(key.PrivateKey());
    ASSERT_EQ(stored.scheme, &scheme);
    const int count = kernel->shape().max_batch;
    for (int launch = 0; launch < 3; ++launch) {
      for (int i = 0; i < count; ++i) {
        std::ranges::fill(kernel->Stage({0, i, scheme}, {stored.key, 64}, unused), 0);
      }
      kernel->Start(0, scheme, count, {.in_flight = 1});
      for (int i = 0; i < count; ++i, ++made) {
        const SigningKernel::Task task = {0, i, scheme};
        ASSERT_TRUE(Eventually(
            [&] { return kernel->VerdictOf(task) != SigningKernel::Verdict::kPending; }));
        ASSERT_EQ(kernel->VerdictOf(task), SigningKernel::Verdict::kPassed);
        const std::span<uint8_t> signature = kernel->OutputOf(task, 64);
        seen.emplace(signature.begin(), signature.end());
        kernel->Wipe(task);
      }
    }
  }
  EXPECT_EQ(seen.size(), made);
}

GPUSSL_ON_EACH_DEVICE(MldsaTest);

// OpenSSL, if it has ML-DSA, must say the same of each key.
void ExpectTaken(const Scheme& scheme, const Bytes& key, bool is_sound) {
  EXPECT_EQ(FamilyNumbered(scheme.kernel_family).Prepare(key).has_value(), is_sound);
  if (OpenSSL_version_num() < scheme.least_openssl) return;
  const PkeyPtr opened(
      EVP_PKEY_new_raw_private_key_ex(nullptr, scheme.type, nullptr, key.data(), key.size()));
  EXPECT_EQ(opened != nullptr, is_sound);
}

TEST(MldsaKeyTest, OnlyAKeyThatAgreesWithItselfReachesAKernel) {
  for (const PlainMldsa::Parameters& set : PlainMldsa::kSets) {
    SCOPED_TRACE(set.name);
    const Scheme& scheme = *SchemeNamed(set.name);
    const PlainMldsa plain(set, Numbered(0, 32));
    const Bytes sound = plain.PrivateKey();
    ExpectTaken(scheme, sound, true);
    for (const size_t size : {size_t{0}, size_t{32}, sound.size() - 1, sound.size() + 1}) {
      Bytes key = sound;
      key.resize(size);
      ExpectTaken(scheme, key, false);
    }
    // Nothing depends on K, which is the second 32 bytes.
    const size_t t0 = sound.size() - 416 * set.k;
    for (const size_t at :
         std::set<size_t>{0, 31, 32, 63, 64, 127, 128, t0 - 1, t0, sound.size() - 1}) {
      SCOPED_TRACE("byte " + std::to_string(at));
      Bytes key = sound;
      key[at] ^= 0x40;
      ExpectTaken(scheme, key, at / 32 == 1);
    }
    for (const int polynomial : {0, set.l + set.k - 1}) {
      for (const int coefficient : {set.eta, -set.eta, -set.eta - 1}) {
        PlainMldsa changed = plain;
        changed.SetSecret(polynomial, coefficient);
        ExpectTaken(scheme, changed.PrivateKey(), coefficient >= -set.eta);
      }
    }
  }
}

// The emulator, with memory that runs out when it is told to.
class FillingDevice final : public Processor {
 public:
  explicit FillingDevice(const bool& is_full) : is_full_(is_full) {}

  [[nodiscard]] void* Allocate(size_t bytes) override {
    if (is_full_) throw DeviceError("out of memory");
    return real_->Allocate(bytes);
  }
  [[nodiscard]] const Info& info() const override { return real_->info(); }
  [[nodiscard]] void* Pin(size_t bytes) override { return real_->Pin(bytes); }
  void Upload(void* to, std::span<const std::byte> bytes) override { real_->Upload(to, bytes); }
  void Clear(void* at, size_t bytes) override { real_->Clear(at, bytes); }
  void Load(const Kernel& kernel, int percent) override { real_->Load(kernel, percent); }
  void Launch(int stream, std::span<const Step> steps, std::span<const std::byte> bytes) override {
    real_->Launch(stream, steps, bytes);
  }
  void CheckHealth(int stream) override { real_->CheckHealth(stream); }

 private:
  const bool& is_full_;
  const std::unique_ptr<Processor> real_ = ProcessorsOf(kEmulator)(1);
};

TEST(MldsaKeyTest, AKeyThatFindsNoMemoryIsOverTheLimitAndTheDeviceGoesOn) {
  bool is_full = false;
  const auto kernel = OpenKernel(
      SchemeNamed("mldsa44")->kernel_family,
      [&](int) { return std::make_unique<FillingDevice>(is_full); }, DeviceUse::kCalls);
  Bytes key = PlainMldsa(PlainMldsa::kSets[0], Numbered(0, 32)).PrivateKey();
  uint8_t& of_k = key[32];
  is_full = true;
  for (of_k = 0; kernel->StoreKey(key).outcome == Outcome::kDone; ++of_k) ASSERT_LT(of_k, 255);
  EXPECT_EQ(kernel->StoreKey(key).outcome, Outcome::kKeyLimit);
  EXPECT_EQ(kernel->key_count(), of_k);
  is_full = false;
  EXPECT_EQ(kernel->StoreKey(key).outcome, Outcome::kDone);
}

// Each is right between these values if it is right at them.
template <typename S>
void ExpectRoundingIsTheStandards() {
  constexpr int kMost = 33 * mldsa::kQ / 64;
  for (int centre = -kMost / S::kGamma2 * S::kGamma2; centre < kMost; centre += S::kGamma2) {
    for (int w = centre - 3; w <= centre + 3; ++w) {
      const auto [high, low] = PlainMldsa::Decompose(w, S::kGamma2);
      ASSERT_EQ(mldsa::Decompose<S>(w).high, high) << w;
      ASSERT_EQ(mldsa::Decompose<S>(w).low, low) << w;
      ASSERT_EQ(mldsa::UseHint<S>(w, 0), high) << w;
      ASSERT_EQ(mldsa::UseHint<S>(w, 1),
                (high + (low > 0 ? 1 : S::kHighValues - 1)) % S::kHighValues)
          << w;
    }
  }
  for (int high = 0; high < S::kHighValues; ++high) {
    for (const int centre : {-S::kGamma2, 0, S::kGamma2}) {
      for (int low = centre - 2; low <= centre + 2; ++low) {
        const bool carries =
            PlainMldsa::Decompose(2 * S::kGamma2 * high + low, S::kGamma2).high != high;
        ASSERT_EQ(mldsa::MakeHint<S>(high, low), carries ? 1U : 0U) << high << ", " << low;
      }
    }
  }
}

TEST(MldsaRoundingTest, IsTheStandardsAtEachEdge) {
  ExpectRoundingIsTheStandards<mldsa::Set<0>>();
  ExpectRoundingIsTheStandards<mldsa::Set<1>>();
}

}  // namespace
}  // namespace gpussl::test
