// What both plans share: a task's nonce, its signature and the check.
//
//     r = x(k * G) modulo n,    s = (digest + r * d) / k modulo n.
//
// The check has four parts, and each starts again from memory:
//
//  1. The nonce is derived a second time, and the scalar whose digits were summed is that nonce's.
//     Another scalar would give a point of the curve, and give away bits of k.
//  2. The sum is on the curve, and x is its X / Z.
//  3. The r that leaves is that x modulo n. It, s and d lie from 1 to n - 1.
//  4. s * k = digest + r * d modulo n, with the second nonce and the key's other form of d.
//
// k, r or s is 0 once in 2^254 signatures. That fails the check, and the CPU signs instead.
//
// Secret: d, k and all that follows from them. Public: the task, with its digest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "cuda/base/signing_task.h"
#include "cuda/ec/field.h"
#include "cuda/ec/sha512.h"
#include "cuda/ec/task.h"

namespace gpussl::ec {

// The nonce is the first 128 more bits than n has, modulo n, of
//
//     SHA-512(d and zeros to 128 bytes, the launch's seed, the task's number in 8 bytes, digest),
//
// where the digest is as long as n. It is within 2^-128 of uniform. Nothing is kept from one
// signature to the next. If a cloned machine repeats a seed, it repeats a nonce only with the same
// key and digest, and so only repeats the signature. Whoever knows the seed still needs the key.
struct HashedNonces {
  template <typename Curve>
  GPUSSL_DEVICE static Number<Curve> Derive(const uint32_t* seed, int task, const KeyImage& key,
                                            const Number<Curve>& digest) {
    using N = Modulo<Curve, kN>;
    constexpr int kPairs = Curve::kWords / 2;
    Sha512::State state;
    GPUSSL_UNROLL
    for (int i = 0; i < 8; ++i) state.word[i] = key.hashed[i];
    Sha512::Block block = {};
    GPUSSL_UNROLL
    for (int i = 0; i < 4; ++i) {
      block.word[i] =
          uint64_t{simt::SwapBytes(seed[2 * i])} << 32 | simt::SwapBytes(seed[2 * i + 1]);
    }
    block.word[4] = task;
    GPUSSL_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      block.word[4 + kPairs - i] = uint64_t{digest.word[2 * i + 1]} << 32 | digest.word[2 * i];
    }
    block.word[5 + kPairs] = uint64_t{1} << 63;
    block.word[15] = 64 * (16 + 5 + kPairs);
    state = Sha512::Compress(state, block);

    Halves<Curve::kWords> hash = {};
    GPUSSL_UNROLL
    for (int i = 0; i < Curve::kWords + 4; ++i) {
      (i < Curve::kWords ? hash.low : hash.high).word[i % Curve::kWords] =
          static_cast<uint32_t>(state.word[kPairs + 1 - i / 2] >> 32 * (i % 2));
    }
    return N::Add(N::Multiply(hash.high, N::Square()), N::Trim(hash.low));
  }
};

// The start of a SigningTask, which the device reads in quads. The digest follows.
struct alignas(16) TaskHead {
  const KeyImage* key;
  uint32_t variant;
  uint32_t digest_bytes;
};
static_assert(sizeof(TaskHead) == sizeof(simt::Quad) &&
              offsetof(SigningTask, input) == sizeof(TaskHead) && kSeedWords == 8);

// One thread's view of a task. Tests choose their nonces with another `Nonces`.
template <typename Curve, typename Nonces>
class Signature {
 public:
  static constexpr int kWords = Curve::kWords;
  static constexpr int kQuads = 1 + kWords / 4;  // That matter, in a task.
  using Number = ec::Number<Curve>;
  using Slot = ec::Slot<kWords>;

  // `seed` is the block's copy. Only the first task of a block is ever damaged.
  GPUSSL_DEVICE Signature(const SigningArguments& arguments, int task, const TaskHead& head,
                          const Slot& digest, const uint32_t* seed, bool is_first)
      : arguments_(arguments),
        task_(task),
        head_(head),
        digest_(digest),
        seed_(seed),
        is_first_(is_first) {}

  // ReadQuad asks the host. Each quad of a task goes to PlaceQuad but the first, which is its head.
  GPUSSL_DEVICE static simt::Quad ReadQuad(const SigningArguments& arguments, int task,
                                           uint32_t i) {
    return simt::LoadPublic(reinterpret_cast<const simt::Quad*>(&arguments.tasks[task])[i]);
  }
  GPUSSL_DEVICE static TaskHead HeadIn(const simt::Quad& quad) {
    TaskHead head;
    memcpy(&head, &quad, sizeof(head));
    return head;
  }
  GPUSSL_DEVICE static void PlaceQuad(const simt::Quad& quad, uint32_t i, Slot& digest) {
    GPUSSL_UNROLL
    for (int j = 0; j < 4; ++j) digest.word[kWords + 3 - 4 * i - j] = simt::SwapBytes(quad.word[j]);
  }
  // That has taken as many of the first bytes as n has. Shorten drops those that were no digest's.
  GPUSSL_DEVICE static void Shorten(const TaskHead& head, Slot& digest) {
    if (head.digest_bytes >= sizeof(Number)) return;
    const uint32_t bits = 8 * (sizeof(Number) - head.digest_bytes);
    const auto word = [&](uint32_t i) { return i < kWords ? digest.word[i] : 0; };
    GPUSSL_NO_UNROLL
    for (uint32_t i = 0; i < kWords; ++i) {
      digest.word[i] = simt::FunnelRight(word(i + bits / 32), word(i + bits / 32 + 1), bits);
    }
  }

  // GiveWord writes word `at` of the signatures from task `first` on, or a zero unless `passed`.
  GPUSSL_DEVICE static void GiveWord(const SigningArguments& arguments, int first, uint32_t at,
                                     const Slot* r, const Slot* s, Mask passed) {
    const uint32_t task = at / (2 * kWords);
    const Slot& from = (at / kWords % 2 == 0 ? r : s)[task];
    uint8_t* const output = arguments.outputs + (first + task) * arguments.output_stride;
    reinterpret_cast<uint32_t*>(output)[at % (2 * kWords)] =
        simt::SwapBytes(from.word[kWords - 1 - at % kWords]) & passed;
  }

  [[nodiscard]] GPUSSL_DEVICE Number Nonce() const {
    return Nonces::template Derive<Curve>(seed_, task_, *head_.key, digest_.GetAfresh());
  }

  // Sign takes x itself, and R / k.
  GPUSSL_DEVICE void Sign(const Number& x, const Number& over_k, Slot& r, Slot& s) const {
    const Number first = Damaged(Fault::kR, N::Trim(x));
    const Number sum =
        N::Add(N::Multiply(first, Read(head_.key->d_times_r)), N::Trim(digest_.Get()));
    r.Set(first);
    s.Set(Damaged(Fault::kS, N::Multiply(sum, over_k)));
  }

  // IsOnCurve takes y^2 * Z^3, and the X and Z whose quotient is x.
  GPUSSL_DEVICE static Mask IsOnCurve(const Number& left, const Number& x, const Number& z) {
    constexpr Number kB = BTimesR<Curve>();
    const Number factor = P::Subtract(P::Multiply(kB, z), P::Add(P::Add(x, x), x));
    const Number rest = P::Multiply(P::Multiply(factor, z), z);
    return Equal(left, P::Add(P::Multiply(P::Multiply(x, x), x), rest)) & P::IsInRange(z);
  }

  // IsQuotient takes x itself, and not times R.
  GPUSSL_DEVICE static Mask IsQuotient(const Number& x, const Number& top, const Number& z) {
    return Equal(P::Multiply(P::Multiply(x, P::Square()), z), top) & P::IsInRange(x);
  }

  // Holds makes parts 3 and 4 of the check. Both sides of the equation are divided by R.
  [[nodiscard]] GPUSSL_DEVICE Mask Holds(const Number& k, const Number& x, const Slot& r_slot,
                                         const Slot& s_slot) const {
    const Number r = r_slot.GetAfresh();
    const Number d = Read(head_.key->d);
    const Mask is_formed =
        Equal(r, N::Trim(x)) & N::IsInRange(r) & N::IsInRange(d) & MaskOf(head_.variant == 0);
    const Number right = N::Add(N::Multiply(r, d), N::Multiply(digest_.GetAfresh(), Number{{1}}));
    const Number s = s_slot.GetAfresh();
    return is_formed & N::IsInRange(s) & Equal(N::Multiply(s, k), right);
  }

  GPUSSL_DEVICE void Damage(Fault stage, uint32_t& word) const {
    word ^= is_first_ && arguments_.fault == static_cast<uint32_t>(stage) ? 0x100 : 0;
  }
  [[nodiscard]] GPUSSL_DEVICE Number Damaged(Fault stage, Number x) const {
    Damage(stage, x.word[1]);
    return x;
  }

  // Publish comes after a barrier that follows the writing of the signature.
  GPUSSL_DEVICE void Publish(Mask passed) const {
    const uint32_t verdict =
        simt::Declassify(simt::SelectIfEqual(passed, ~0U, kTaskPassed, kTaskFailedCheck));
    if (verdict != kTaskPassed) simt::ExcuseBounds();
    simt::PublishToHost(arguments_.verdicts[task_], verdict);
  }

 private:
  using P = Modulo<Curve, kP>;
  using N = Modulo<Curve, kN>;

  GPUSSL_DEVICE static Number Read(const uint32_t* words) {
    Number x;
    GPUSSL_UNROLL
    for (int i = 0; i < kWords; ++i) x.word[i] = words[i];
    return x;
  }

  const SigningArguments& arguments_;
  const int task_;
  const TaskHead head_;
  const Slot& digest_;
  const uint32_t* const seed_;
  const bool is_first_;
};

}  // namespace gpussl::ec
