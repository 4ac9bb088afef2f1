// The throughput plan: the RSA private operation in the arithmetic of multiplier.h.
//
// Secret: keys, inputs, outputs, blinding values and all that follows from them. They choose no
//         branch, address or loop count.
// Public: the modulus, the public exponent, the primes' lengths, and whether the check passed.
#pragma once

#include <cstdint>

#include "cuda/rsa/convert.h"
#include "cuda/rsa/layout.h"
#include "cuda/rsa/multiplier.h"
#include "cuda/rsa/power.h"
#include "cuda/rsa/residue.h"
#include "cuda/rsa/task.h"
#include "cuda/simt/address.h"
#include "cuda/simt/bounds.h"
#include "cuda/simt/intrinsics.h"
#include "cuda/simt/warp_number.h"
#include "cuda/simt/wipe.h"

namespace gpussl::rsa {

// A block's shared memory. Arrays of two are by operation.
template <typename S>
struct ThroughputMemory {
  MultiplierMemory<S> multiplier;
  uint32_t given[2][S::kModulusLimbs];   // The input, which only the check reads.
  uint32_t number[2][S::kModulusLimbs];  // The input again, and later the output.
  uint32_t blinding[2][S::kPrimeLimbs];
  uint32_t exponent[kNumbers][S::kPrimeLimbs];
  alignas(16) uint32_t digits[2][2 * S::kResidues];
  Column sums[2][S::kResultLimbs];
  uint32_t multiple[kNumbers];
  WindowTable<S> table;
};

// The one or two tasks of a block. Where there is one, it stands in both places, and only the first
// place is written back.
struct BlockTasks {
  GPUSSL_DEVICE BlockTasks(const Arguments& arguments, int first_index, int tasks)
      : first(arguments.tasks + first_index),
        count(tasks),
        first_key(simt::InDeviceMemory(simt::LoadPublic(first[0].image))),
        second_key(tasks == 1 ? first_key
                              : simt::InDeviceMemory(simt::LoadPublic(first[1].image))) {}

  GPUSSL_DEVICE static BlockTasks Pair(const Arguments& arguments, int block) {
    return {arguments, 2 * block, 2 * block + 1 < arguments.count ? 2 : 1};
  }

  Task* first;
  int count;
  const KeyImage* first_key;
  const KeyImage* second_key;
};

// ReadInput returns a limb of a task's input.
template <typename S>
GPUSSL_DEVICE uint32_t ReadInput(const Task& task, int limb) {
  return simt::SwapBytes(simt::LoadAfresh(task.input[S::kModulusLimbs - 1 - limb]));
}

// Operation is one thread's part in its block's tasks. Every thread of the block must make each
// public call.
template <typename S, typename Group>
class Operation {
 public:
  GPUSSL_DEVICE Operation(Group& group, const Arguments& arguments, ThroughputMemory<S>& memory,
                          BlockTasks tasks)
      : group_(group),
        memory_(memory),
        tables_(*arguments.tables),
        fault_(arguments.fault),
        tasks_(tasks) {}

  GPUSSL_DEVICE void Run() {
    if (fault_ == Fault::kTrap) return group_.Trap();
    LoadSecrets();
    const Multiply multiply(group_, tables_, key_constants().montgomery, memory_.multiplier);
    const auto [one, t, base] = Blind(multiply);
    const uint32_t first = simt::LoadPublic(key(0).exponent_limbs);
    const uint32_t second = simt::LoadPublic(key(1).exponent_limbs);
    const auto limbs = static_cast<int>(first > second ? first : second);
    Conclude(multiply, PrivatePowerByWindows(group_, multiply, one, t, base,
                                             memory_.exponent[number()], limbs, memory_.table));
  }

 private:
  // Every product is below 2^kSpreadBits times its prime.
  static constexpr int kSpreadBits = 7;
  using Multiply = Multiplier<S, Group>;
  using Wide = simt::WarpNumber<S::kLaneLimbs>;

  GPUSSL_DEVICE int warp() const { return group_.thread() / simt::kWarp; }
  GPUSSL_DEVICE int lane() const { return group_.thread() % simt::kWarp; }
  GPUSSL_DEVICE int residue() const { return group_.thread() / kNumbers; }
  GPUSSL_DEVICE int number() const { return group_.thread() % kNumbers; }
  GPUSSL_DEVICE int place() const { return number() / 2; }
  GPUSSL_DEVICE Task& task(int place) const {
    return tasks_.first[place < tasks_.count ? place : 0];
  }
  GPUSSL_DEVICE const KeyImage& key(int place) const {
    return *(place == 0 ? tasks_.first_key : tasks_.second_key);
  }
  GPUSSL_DEVICE const ResidueConstants& constants() const { return tables_.by_residue[residue()]; }
  GPUSSL_DEVICE const KeyConstants& key_constants() const {
    return key(place()).by_residue[residue()][number() % 2];
  }

  // Damage is the bit that a test's fault flips at `stage`, in the threads that hold the first
  // residue of the first task's p half. Elsewhere it is 0.
  GPUSSL_DEVICE uint32_t Damage(Fault stage) const {
    return fault_ == stage && group_.thread() == 0 ? 1 : 0;
  }
  GPUSSL_DEVICE Residue Damaged(Fault stage, Residue x) const {
    return {x.a ^ Damage(stage), x.b ^ Damage(stage)};
  }

  // A lone task's second place gets a copy, so that the task's input is read once.
  GPUSSL_DEVICE void LoadSecrets() {
    static_assert(S::kThreads >= kNumbers * S::kPrimeLimbs);
    if (const int i = group_.thread(); i < tasks_.count * S::kModulusLimbs) {
      const int first = i / S::kModulusLimbs;
      const int limb = i % S::kModulusLimbs;
      const int half = limb / S::kPrimeLimbs;
      const int half_limb = limb % S::kPrimeLimbs;
      const uint32_t input = ReadInput<S>(task(first), limb);
      const uint32_t blinding = task(first).blinding[half_limb];
      const uint32_t exponent = key(first).exponent[half][half_limb];
      for (int place = first; place < 2; place += tasks_.count) {
        memory_.given[place][limb] = input;
        memory_.number[place][limb] = input ^ Damage(Fault::kInput);
        memory_.exponent[2 * place + half][half_limb] = exponent;
        if (half == 0) memory_.blinding[place][limb] = blinding;
      }
    }
    group_.Barrier();
  }

  // Both halves of a task need the same residues, so each converts half of the limbs.
  GPUSSL_DEVICE Residue FromLimbs(const uint32_t* limbs) const {
    const bool upper = number() % 2 != 0;
    const Residue part =
        ToResidue<S::kPrimeLimbs>(limbs + (upper ? S::kPrimeLimbs : 0), constants(),
                                  upper ? constants().modulus_scale : constants().prime_scale);
    const uint32_t a = Canonical(part.a, constants().a);
    const uint32_t b = Canonical(part.b, constants().b);
    return {a + group_.Shuffle(a, lane() ^ 1), b + group_.Shuffle(b, lane() ^ 1)};
  }

  // MontgomeryForm returns x * A modulo the prime, for any x below P * A.
  GPUSSL_DEVICE Residue MontgomeryForm(const Multiply& multiply, Residue x) const {
    const Residue a_squared = key_constants().a_squared;
    return multiply(multiply(multiply(x, constants().unit), a_squared), a_squared);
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
    const Residue one = multiply(key_constants().a_squared, constants().unit);
    const Residue m =
        Damaged(Fault::kReduction, MontgomeryForm(multiply, FromLimbs(memory_.number[place()])));
    const Residue r =
        ToResidue<S::kPrimeLimbs>(memory_.blinding[place()], constants(), constants().prime_scale);
    const Residue t = multiply(m, RaiseToE(multiply, one, r, 1));
    return {one, t, Damaged(Fault::kBlinding, multiply(t, r))};
  }

  // Conclude takes m^d modulo this number's prime, in Montgomery form and below 2^19 p.
  GPUSSL_DEVICE void Conclude(const Multiply& multiply, Residue power) {
    ShareDigits(multiply(Damaged(Fault::kPower, power), key_constants().crt_factor));
    if (const int i = group_.thread(); i < 2 * S::kResultLimbs) {
      const int place = i / S::kResultLimbs;
      const int limb = i % S::kResultLimbs;
      memory_.sums[place][limb] = SumColumn<S>(tables_, memory_.digits[place], limb);
    }
    group_.Barrier();
    if (warp() < 2) FormOutput(warp());
    group_.Barrier();
    Release(OutputIsWrong());
  }

  // ShareDigits recombines the halves, each divided by the other prime: u_p * q + u_q * p is m^d
  // modulo n and below 256 n, so both bases together hold it exactly.
  GPUSSL_DEVICE void ShareDigits(Residue u) {
    const Residue weight = key_constants().crt_weight;
    const Residue own = Damaged(Fault::kRecombination, {Times(u.a, weight.a, constants().a),
                                                        Times(u.b, weight.b, constants().b)});
    // The p half sums base A and the q half base B.
    const bool sums_a = number() % 2 == 0;
    const uint32_t other = group_.Shuffle(sums_a ? own.b : own.a, lane() ^ 1);
    memory_.digits[place()][(sums_a ? 0 : S::kResidues) + residue()] =
        Canonical((sums_a ? own.a : own.b) + other, sums_a ? constants().a : constants().b);
    group_.Barrier();
  }

  // One warp forms each place's output.
  GPUSSL_DEVICE void FormOutput(int place) {
    Wide s = JoinColumns(group_, memory_.sums[place]);
    if (fault_ != Fault::kFinalReduction || place != 0) {
      GPUSSL_NO_UNROLL
      for (int shift = kSpreadBits; shift >= 0; --shift) {
        simt::SubtractIfPossible(
            group_, s, simt::LoadShifted<S::kLaneLimbs>(group_, key(place).modulus, shift));
      }
    }
    s.limb[0] ^= Damage(Fault::kOutput);
    GPUSSL_UNROLL
    for (int i = 0; i < S::kLaneLimbs; ++i) {
      const int limb = lane() * S::kLaneLimbs + i;
      if (limb < S::kModulusLimbs) memory_.number[place][limb] = s.limb[i];
    }
  }

  // OutputIsWrong returns a bit for each place in which this thread sees that s >= n or s^e != m.
  //
  // One faulty CRT result gives away the key, so the check trusts nothing computed so far: it
  // starts from the limbs that were read and the limbs that will be written, and loads its
  // constants again. It keeps m clear of the key's A^2, so that a damaged one cannot cancel out.
  GPUSSL_DEVICE uint32_t OutputIsWrong() {
    const uint32_t too_large = warp() < 2 ? ReachesModulus(warp()) << warp() : 0;
    const Multiply multiply(group_, tables_, key_constants().montgomery, memory_.multiplier);
    const Residue unit = constants().unit;
    const Residue m = FromLimbs(memory_.given[place()]);
    const Residue s = MontgomeryForm(multiply, FromLimbs(memory_.number[place()]));
    const Residue one = multiply(key_constants().a_squared, unit);
    const Residue power = multiply(multiply(RaiseToE(multiply, one, s, 0), unit), unit);
    return too_large | Differ(power, multiply(m, unit)) << place();
  }

  GPUSSL_DEVICE uint32_t ReachesModulus(int place) {
    Wide s;
    GPUSSL_UNROLL
    for (int i = 0; i < S::kLaneLimbs; ++i) {
      const int limb = lane() * S::kLaneLimbs + i;
      s.limb[i] = limb < S::kModulusLimbs ? memory_.number[place][limb] : 0;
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
    const Prime a = constants().a;
    const Prime b = constants().b;
    const Residue check = key_constants().check;
    if (residue() == 0) {
      memory_.multiple[number()] =
          Canonical(Reduce(Mad(x.a + 2 * a.value - y.a, check.a), a) + kSpread, a);
    }
    group_.Barrier();
    const uint32_t j = memory_.multiple[number()] % (2 * kSpread);
    return simt::SelectIfEqual(Canonical(Reduce(Mad(kSpread, check.b, x.b), b), b),
                               Canonical(Reduce(Mad(j, check.b, y.b), b), b), 0, 1);
  }

  // Release writes the outputs that passed, wipes shared memory, and then gives the verdicts.
  GPUSSL_DEVICE void Release(uint32_t wrong) {
    uint32_t failed = 0;
    for (int place = 0; place < tasks_.count; ++place) {
      if (simt::Declassify(group_.AnyInBlock((wrong >> place & 1) != 0))) {
        failed |= 1U << place;
        simt::ExcuseBounds();
      } else if (const int limb = group_.thread(); limb < S::kModulusLimbs) {
        task(place).output[S::kModulusLimbs - 1 - limb] =
            simt::SwapBytes(memory_.number[place][limb]);
      }
    }
    simt::WipeShared(group_, memory_, S::kThreads);
    group_.Barrier();
    if (const int place = group_.thread(); place < tasks_.count) {
      simt::PublishToHost(task(place).verdict,
                          (failed >> place & 1) != 0 ? kTaskFailedCheck : kTaskPassed);
    }
  }

  Group& group_;
  ThroughputMemory<S>& memory_;
  const Tables& tables_;
  const Fault fault_;
  const BlockTasks tasks_;
};

}  // namespace gpussl::rsa
