// The whole RSA private operation, as one block runs it on the GPU or on the emulator.
//
// Secret: keys, inputs, outputs, blinding values and all that follows from them. They choose no
//         branch, address or loop count.
// Public: the modulus, the public exponent, the primes' lengths, and whether the check passed.
#pragma once

#include <cstdint>

#include "cuda/rsa/convert.h"
#include "cuda/rsa/job.h"
#include "cuda/rsa/layout.h"
#include "cuda/rsa/multiplier.h"
#include "cuda/rsa/power.h"
#include "cuda/rsa/residue.h"
#include "cuda/rsa/wide_layout.h"
#include "cuda/simt/intrinsics.h"
#include "cuda/simt/warp_number.h"

namespace gpussl::rsa {

// A block's shared memory. Arrays of two are by operation.
template <typename S, Plan kPlan>
struct BlockMemory {
  ExchangeBuffer<S> exchange[2];
  uint32_t input[2][S::kModulusLimbs];
  uint32_t output[2][S::kModulusLimbs];
  uint32_t blinding[2][S::kPrimeLimbs];
  uint32_t exponent[kNumbers][S::kPrimeLimbs];
  uint32_t digits[2][2 * S::kResidues];
  uint32_t multiple[kNumbers];
};

template <typename S>
struct BlockMemory<S, Plan::kThroughput> : BlockMemory<S, Plan::kLatency> {
  WindowTable<S> table;
};

// Operation is one thread's part in its block's one or two jobs. Where there is one, it stands in
// both places, and only the first place is written back.
template <typename S, Plan kPlan, typename Group>
class Operation {
 public:
  GPUSSL_DEVICE Operation(Group& group, const Arguments& arguments, BlockMemory<S, kPlan>& memory)
      : group_(group),
        memory_(memory),
        tables_(*arguments.tables),
        fault_(arguments.fault),
        first_job_(arguments.jobs + group.block() * kJobsPerBlock),
        jobs_(kJobsPerBlock == 2 && 2 * group.block() + 1 < arguments.count ? 2 : 1),
        first_key_(arguments.keys + simt::LoadPublic(job(0).key)),
        second_key_(arguments.keys + simt::LoadPublic(job(1).key)) {}

  // Every thread of the block must make each of these calls.
  GPUSSL_DEVICE void Run() {
    if (fault_ == Fault::kTrap) return group_.Trap();
    LoadSecrets();
    Conclude(Exponentiate());
  }

  // The wide plan runs Begin, WidePower and End as three kernels.
  GPUSSL_DEVICE void Begin(const Arguments& arguments) {
    LoadSecrets();
    const Multiply multiply(group_, tables_, key_channel().montgomery, memory_.exchange);
    const Blinded blinded = Blind(multiply);
    Store(arguments, 0, blinded.one);
    Store(arguments, kWideEntries, blinded.factor);
    Residue power = blinded.base;
    GPUSSL_NO_UNROLL
    for (int entry = 1; entry < kWideEntries; ++entry) {
      if (entry > 1) power = multiply(power, blinded.base);
      Store(arguments, entry, power);
    }
    WipeSharedMemory();
  }

  GPUSSL_DEVICE void End(const Arguments& arguments) {
    const Multiply multiply(group_, tables_, key_channel().montgomery, memory_.exchange);
    const Residue power = multiply(WideSlot(arguments, 0), WideSlot(arguments, kWideEntries));
    for (int slot = 0; slot <= kWideEntries; ++slot) Store(arguments, slot, {});
    if (fault_ == Fault::kTrap) return group_.Trap();
    Conclude(DividedByOtherPrime(multiply, power));
  }

 private:
  static constexpr int kJobsPerBlock = JobsPerBlock(kPlan);
  // Every product is below 2^kSpreadBits times its prime.
  static constexpr int kSpreadBits = 7;
  static constexpr int kWideEntries = WideShape<S>::kEntries;
  using Multiply = Multiplier<S, Group>;
  using Wide = simt::WarpNumber<S::kLaneLimbs>;

  GPUSSL_DEVICE int warp() const { return group_.thread() / simt::kWarp; }
  GPUSSL_DEVICE int lane() const { return group_.thread() % simt::kWarp; }
  GPUSSL_DEVICE int residue() const { return group_.thread() / kNumbers; }
  GPUSSL_DEVICE int number() const { return group_.thread() % kNumbers; }
  GPUSSL_DEVICE int place() const { return number() / 2; }
  GPUSSL_DEVICE Job& job(int place) const { return first_job_[place < jobs_ ? place : 0]; }
  GPUSSL_DEVICE const KeyImage& key(int place) const {
    return *(place == 0 ? first_key_ : second_key_);
  }
  GPUSSL_DEVICE const Channel& channel() const { return tables_.channels[residue()]; }
  GPUSSL_DEVICE const KeyChannel& key_channel() const {
    return key(place()).channels[residue()][number() % 2];
  }

  GPUSSL_DEVICE Residue& WideSlot(const Arguments& arguments, int slot) const {
    const auto index = static_cast<int>(&job(place()) - arguments.jobs);
    return WideShape<S>::At(arguments, index, slot, residue()).half[number() % 2];
  }
  GPUSSL_DEVICE void Store(const Arguments& arguments, int slot, Residue x) const {
    if (place() < jobs_) WideSlot(arguments, slot) = x;
  }

  // Damage is the bit that a test's fault flips at `stage`, in the threads that hold the first
  // residue of the first job's p half. Elsewhere it is 0.
  GPUSSL_DEVICE uint32_t Damage(Fault stage) const {
    const bool target = group_.thread() == 0 || (kJobsPerBlock == 1 && group_.thread() == 2);
    return fault_ == stage && target ? 1 : 0;
  }
  GPUSSL_DEVICE Residue Damaged(Fault stage, Residue x) const {
    return {x.a ^ Damage(stage), x.b ^ Damage(stage)};
  }

  GPUSSL_DEVICE static uint32_t LoadLimb(const uint32_t* big_endian, int limb) {
    return simt::SwapBytes(simt::LoadAfresh(big_endian[S::kModulusLimbs - 1 - limb]));
  }

  GPUSSL_DEVICE void LoadSecrets() {
    static_assert(S::kThreads >= kNumbers * S::kPrimeLimbs);
    if (const int i = group_.thread(); i < kNumbers * S::kPrimeLimbs) {
      const int place = i / S::kModulusLimbs;
      const int limb = i % S::kModulusLimbs;
      const int half = limb / S::kPrimeLimbs;
      const int half_limb = limb % S::kPrimeLimbs;
      memory_.input[place][limb] = LoadLimb(job(place).input, limb) ^ Damage(Fault::kInput);
      memory_.exponent[2 * place + half][half_limb] = key(place).exponent[half][half_limb];
      if (half == 0) memory_.blinding[place][limb] = job(place).blinding[limb];
    }
    group_.Barrier();
  }

  // DividedByA returns x / A modulo the prime, for any x below the modulus.
  GPUSSL_DEVICE Residue DividedByA(const Multiply& multiply, const uint32_t* limbs) const {
    return multiply(ToResidue<S::kModulusLimbs>(limbs, channel(), channel().modulus_scale),
                    channel().unit);
  }

  GPUSSL_DEVICE Residue MontgomeryForm(const Multiply& multiply, const uint32_t* limbs) const {
    const Residue a_squared = key_channel().a_squared;
    return multiply(multiply(DividedByA(multiply, limbs), a_squared), a_squared);
  }

  // RaiseToE returns x^(e - less).
  GPUSSL_DEVICE Residue RaiseToE(const Multiply& multiply, Residue one, Residue x,
                                 uint32_t less) const {
    const uint32_t first = simt::LoadPublic(key(0).public_exponent) - less;
    const uint32_t second = simt::LoadPublic(key(1).public_exponent) - less;
    return PublicPower(multiply, one, x, place() == 0 ? first : second, first | second);
  }

  // In Montgomery form. m^d is factor * base^(d - 1).
  struct Blinded {
    Residue one, factor, base;
  };

  // Blinding needs no inverse: with t = m * r^(e - 1), m^d is t * (t * r)^(d - 1).
  GPUSSL_DEVICE Blinded Blind(const Multiply& multiply) const {
    const Residue one = multiply(key_channel().a_squared, channel().unit);
    const Residue m = Damaged(Fault::kReduction, MontgomeryForm(multiply, memory_.input[place()]));
    const Residue r =
        ToResidue<S::kPrimeLimbs>(memory_.blinding[place()], channel(), channel().prime_scale);
    const Residue t = multiply(m, RaiseToE(multiply, one, r, 1));
    return {one, t, Damaged(Fault::kBlinding, multiply(t, r))};
  }

  GPUSSL_DEVICE Residue DividedByOtherPrime(const Multiply& multiply, Residue power) const {
    return multiply(Damaged(Fault::kPower, power), key_channel().crt_factor);
  }

  // Exponentiate returns m^d / (the other prime), modulo this number's prime.
  GPUSSL_DEVICE Residue Exponentiate() {
    const Multiply multiply(group_, tables_, key_channel().montgomery, memory_.exchange);
    const auto [one, t, base] = Blind(multiply);
    const uint32_t* const exponent = memory_.exponent[number()];
    const uint32_t first = simt::LoadPublic(key(0).exponent_limbs);
    const uint32_t second = simt::LoadPublic(key(1).exponent_limbs);
    const auto limbs = static_cast<int>(first > second ? first : second);
    Residue power;
    if constexpr (kPlan == Plan::kLatency) {
      power = PrivatePowerByBits(group_, multiply, one, t, base, exponent, limbs);
    } else {
      power = PrivatePowerByWindows(group_, multiply, one, t, base, exponent, limbs, memory_.table);
    }
    return DividedByOtherPrime(multiply, power);
  }

  GPUSSL_DEVICE void Conclude(Residue u) {
    ShareDigits(u);
    if (warp() < jobs_) WriteOutput(warp());
    group_.Barrier();
    Release(OutputIsWrong());
  }

  // ShareDigits recombines the halves: u_p * q + u_q * p is m^d modulo n and below 256 n, so both
  // bases together hold it exactly.
  GPUSSL_DEVICE void ShareDigits(Residue u) {
    const Residue weight = key_channel().crt_weight;
    const Residue own = Damaged(Fault::kRecombination, {Reduce(Mad(u.a, weight.a), channel().a),
                                                        Reduce(Mad(u.b, weight.b), channel().b)});
    // The p half sums base A and the q half base B.
    const bool sums_a = number() % 2 == 0;
    const uint32_t other = group_.Shuffle(sums_a ? own.b : own.a, lane() ^ 1);
    memory_.digits[place()][(sums_a ? 0 : S::kResidues) + residue()] =
        (sums_a ? own.a : own.b) + other;
    group_.Barrier();
  }

  // One warp writes each job's output.
  GPUSSL_DEVICE void WriteOutput(int place) {
    Wide s = ToLimbs<S>(group_, tables_, memory_.digits[place]);
    if (fault_ != Fault::kFinalReduction || place != 0) {
      GPUSSL_NO_UNROLL
      for (int shift = kSpreadBits; shift >= 0; --shift) {
        simt::SubtractIfPossible(
            group_, s, simt::LoadShifted<S::kLaneLimbs>(group_, key(place).modulus, shift));
      }
    }
    // Through shared memory, so that the writes cross the bus side by side.
    GPUSSL_UNROLL
    for (int i = 0; i < S::kLaneLimbs; ++i) {
      const int limb = lane() * S::kLaneLimbs + i;
      if (limb < S::kModulusLimbs) memory_.output[place][limb] = s.limb[i];
    }
    group_.WarpBarrier();
    for (int limb = lane(); limb < S::kModulusLimbs; limb += simt::kWarp) {
      job(place).output[S::kModulusLimbs - 1 - limb] =
          simt::SwapBytes(memory_.output[place][limb] ^ Damage(Fault::kOutput));
    }
  }

  // OutputIsWrong returns a bit for each place in which this thread sees that s >= n or s^e != m.
  //
  // One faulty CRT result gives away the key, so the check trusts nothing computed so far: it
  // reads both numbers again from the job. It keeps m clear of the key's A^2, so that a damaged
  // constant cannot cancel out.
  GPUSSL_DEVICE uint32_t OutputIsWrong() {
    if (const int i = group_.thread(); i < 2 * S::kModulusLimbs) {
      const int place = i / S::kModulusLimbs;
      const int limb = i % S::kModulusLimbs;
      const uint32_t input = LoadLimb(job(place).input, limb);
      memory_.output[place][limb] = LoadLimb(job(place).output, limb);
      memory_.input[place][limb] = input;
    }
    group_.Barrier();
    const uint32_t too_large = warp() < jobs_ ? ReachesModulus(warp()) << warp() : 0;

    const Multiply multiply(group_, tables_, key_channel().montgomery, memory_.exchange);
    const Residue unit = channel().unit;
    const Residue one = multiply(key_channel().a_squared, unit);
    const Residue s = MontgomeryForm(multiply, memory_.output[place()]);
    const Residue power = multiply(multiply(RaiseToE(multiply, one, s, 0), unit), unit);
    return too_large | Differ(power, DividedByA(multiply, memory_.input[place()])) << place();
  }

  GPUSSL_DEVICE uint32_t ReachesModulus(int place) {
    Wide s;
    GPUSSL_UNROLL
    for (int i = 0; i < S::kLaneLimbs; ++i) {
      const int limb = lane() * S::kLaneLimbs + i;
      s.limb[i] = limb < S::kModulusLimbs ? memory_.output[place][limb] : 0;
    }
    return simt::SubtractIfPossible(
        group_, s, simt::LoadShifted<S::kLaneLimbs>(group_, key(place).modulus, 0));
  }

  // Differ returns 1 in some thread of the number unless x = y modulo its prime p.
  //
  // If they are congruent, x + 128 p = y + j p for a j below 256. One residue of base A yields j,
  // and as both sides are below B, base B proves the equation.
  GPUSSL_DEVICE uint32_t Differ(Residue x, Residue y) {
    constexpr uint32_t kSpread = 1 << kSpreadBits;
    const Prime a = channel().a;
    const Prime b = channel().b;
    const Residue check = key_channel().check;
    if (residue() == 0) {
      memory_.multiple[number()] =
          Canonical(Reduce(Mad(x.a + 2 * a.value - y.a, check.a), a) + kSpread, a);
    }
    group_.Barrier();
    const uint32_t j = memory_.multiple[number()] % (2 * kSpread);
    return simt::SelectIfEqual(Canonical(Reduce(Mad(kSpread, check.b, x.b), b), b),
                               Canonical(Reduce(Mad(j, check.b, y.b), b), b), 0, 1);
  }

  // Release wipes shared memory and any output that failed, and then gives the verdicts.
  GPUSSL_DEVICE void Release(uint32_t wrong) {
    uint32_t failed = 0;
    for (int place = 0; place < jobs_; ++place) {
      if (!simt::Declassify(group_.AnyInBlock((wrong >> place & 1) != 0))) continue;
      failed |= 1U << place;
      if (group_.thread() < S::kModulusLimbs) job(place).output[group_.thread()] = 0;
    }
    WipeSharedMemory();
    group_.Barrier();
    if (const int place = group_.thread(); place < jobs_) {
      simt::PublishToHost(job(place).verdict, (failed >> place & 1) != 0 ? kFailedCheck : kPassed);
    }
  }

  GPUSSL_DEVICE void WipeSharedMemory() {
    group_.Barrier();
    auto* const words = reinterpret_cast<volatile uint32_t*>(&memory_);
    constexpr int kWords = sizeof(BlockMemory<S, kPlan>) / sizeof(uint32_t);
    for (int i = group_.thread(); i < kWords; i += S::kThreads) words[i] = 0;
  }

  Group& group_;
  BlockMemory<S, kPlan>& memory_;
  const Tables& tables_;
  const Fault fault_;
  Job* const first_job_;
  const int jobs_;
  const KeyImage* const first_key_;
  const KeyImage* const second_key_;
};

}  // namespace gpussl::rsa
