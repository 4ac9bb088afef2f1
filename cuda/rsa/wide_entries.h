// The wide plan's few steps before and after its exponentiation, which work on numbers in memory.
//
// A WideEntry is a thread's first slot of one number of each of its two tasks. A number that has
// just been computed has only its words of base B, and needs those of base A too before it is a
// factor.
//
// Lanes:  the block's running threads must all make each call.
// Secret: the numbers. Public: the steps.
#pragma once

#include <cstdint>

#include "cuda/rsa/wide_layout.h"
#include "cuda/rsa/wide_step.h"
#include "cuda/simt/turns.h"

namespace gpussl::rsa {

using WideEntry = WideSlot*;

// Steps take `from`, square it or multiply it by `factor` several times, and write it to `to`.
struct Steps {
  GPUSSL_DEVICE static Steps Multiply(WideEntry to, WideEntry from, WideEntry factor,
                                      int times = 1) {
    return {to, from, factor, ~uint64_t{0}, times, 0};
  }

  // Raise takes a public exponent that is not 0.
  GPUSSL_DEVICE static Steps Raise(WideEntry to, WideEntry base, uint32_t exponent) {
    Steps steps = {to, base, base, 0, 0, 0};
    GPUSSL_NO_UNROLL
    for (int bit = simt::BitWidth(exponent) - 2; bit >= 0; --bit) {
      const uint32_t is_set = exponent >> bit & 1;
      steps.multiplies |= uint64_t{is_set} << (steps.count + 1);
      steps.count += 1 + static_cast<int>(is_set);
    }
    return steps;
  }

  [[nodiscard]] GPUSSL_DEVICE Steps InBothBases() const {
    return {to, from, factor, multiplies, count, 1};
  }

  WideEntry to, from, factor;
  uint64_t multiplies;  // Bit i says that step i multiplies.
  int count;
  // 1 if the result needs its words of base A too. A bool would share a register with what is left
  // of a secret, which the check of the machine code cannot tell apart.
  int extensions;
};

template <typename W, typename Group>
GPUSSL_DEVICE void Take(Group& group, const WideMemory<W>& memory, const Steps& steps) {
  WideStep<W, Group, simt::NoTurns> step(group, memory, {});
  WideWords<W> x;
  ForEachWord<W>([&](int i, int task) { x(i, task) = steps.from[i * W::kThreads].b[task]; });
  GPUSSL_NO_UNROLL
  for (int position = 0; position < steps.count + steps.extensions; ++position) {
    const bool only_extends = position == steps.count;
    const uint32_t multiplies = only_extends ? 0 : steps.multiplies >> position & 1;
    WideNumber<W> y = {};
    const auto load = [&](int first, int end) {
      if (multiplies == 0) return;
      GPUSSL_UNROLL
      for (int i = first; i < end; ++i) y[i] = steps.factor[i * W::kThreads];
    };
    step.MultiplyInA(x, load, [&](int i, int task, uint32_t own) {
      if (only_extends) steps.to[i * W::kThreads].a[task] = own;
      return IfSet(multiplies, y[i].a[task], own);
    });
    if (only_extends) break;
    step.DivideInB(
        x, [&](int i, int task, uint32_t own) { return IfSet(multiplies, y[i].b[task], own); });
  }
  ForEachWord<W>([&](int i, int task) { steps.to[i * W::kThreads].b[task] = x(i, task); });
}

// RunStages calls each stage in turn, and takes the Steps that it returns. A step is a great deal
// of code, and this way the stages share one copy of it.
template <typename W, typename Group, typename... Stages>
GPUSSL_DEVICE void RunStages(Group& group, const WideMemory<W>& memory, const Stages&... stages) {
  GPUSSL_NO_UNROLL
  for (int stage = 0; stage < static_cast<int>(sizeof...(Stages)); ++stage) {
    Steps steps = {};
    int position = 0;
    const auto call_if_next = [&](const auto& each) {
      if (position++ != stage) return false;
      steps = each();
      return true;
    };
    static_cast<void>((call_if_next(stages) || ...));
    Take<W>(group, memory, steps);
  }
}

// ForEachSlot visits each of a thread's slots of `entry`, with the number of its residue.
template <typename W, typename Group, typename Visit>
GPUSSL_DEVICE void ForEachSlot(Group& group, WideEntry entry, const Visit& visit) {
  GPUSSL_NO_UNROLL
  for (int i = 0; i < W::kShare; ++i) visit(entry[i * W::kThreads], 4 * i + group.thread() % 4);
}

// PutConstant gives both tasks the number whose words are `words_of(residue)`.
template <typename W, typename Group, typename WordsOf>
GPUSSL_DEVICE WideEntry PutConstant(Group& group, WideEntry to, const WordsOf& words_of) {
  ForEachSlot<W>(group, to, [&](WideSlot& slot, int residue) {
    const Residue words = words_of(residue);
    slot = {{words.a, words.a}, {words.b, words.b}};
  });
  return to;
}

// PutLimbs converts the first kLimbs of a room's limbs, which are as many as a prime or a modulus
// has. The latter is too large for base B, and so can only be a factor.
template <typename W, int kLimbs, typename Group>
GPUSSL_DEVICE WideEntry PutLimbs(Group& group, WideEntry to, const WideTables& tables,
                                 const WideRoom<W>& room) {
  ForEachSlot<W>(group, to, [&](WideSlot& slot, int residue) {
    const WideResidue& constants = tables.by_residue[residue];
    const Prime a = constants.a;
    const Prime b = constants.b;
    WideSlot x = {};
    GPUSSL_UNROLL_BY_8
    for (int limb = 0; limb < kLimbs; ++limb) {
      const uint32_t* const pair = &room.limbs[limb][group.thread() / 4 * 2];
      x = {{Absorb(x.a[0], pair[0], a), Absorb(x.a[1], pair[1], a)},
           {Absorb(x.b[0], pair[0], b), Absorb(x.b[1], pair[1], b)}};
    }
    const Residue scale =
        kLimbs == W::kPrimeLimbs ? constants.prime_scale : constants.modulus_scale;
    slot = {{Times(x.a[0], scale.a, a), Times(x.a[1], scale.a, a)},
            {Times(x.b[0], scale.b, b), Times(x.b[1], scale.b, b)}};
  });
  return to;
}

}  // namespace gpussl::rsa
