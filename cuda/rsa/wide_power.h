// The wide plan's exponentiation, in which it spends nearly all of its time.
//
// Every step is a general multiplication, whose factor is selected: x itself, or the power that was
// chosen for this period. So a period needs one scan of the table. Leading squarings of 1 bring
// every exponent to the same number of steps.
//
// Lanes:  a multiple of WideTurns::kThreads threads must make each call.
// Secret: the numbers and the schedule. They choose no branch or address.
// Public: the number of periods.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/rsa/wide_layout.h"
#include "cuda/rsa/wide_step.h"
#include "cuda/simt/turns.h"

namespace gpussl::rsa {

// A thread's first slot of the table's entries in device memory, and of those in shared memory.
struct WideTable {
  WideSlot* far;
  WideSlot* near;
};

// Scan reads some slots of every entry, and keeps those of the entry whose bit is set in `names`.
template <typename W>
GPUSSL_DEVICE void Scan(WideTable table, uint32_t names, int first, int end,
                        WideNumber<W>& chosen) {
  const auto keep = [&](int entry, int i, WideSlot other) {
    const uint32_t named = names & 1U << entry;
    const WideSlot own = chosen[i];
    chosen[i] = {{IfSet(named, other.a[0], own.a[0]), IfSet(named, other.a[1], own.a[1])},
                 {IfSet(named, other.b[0], own.b[0]), IfSet(named, other.b[1], own.b[1])}};
  };
  GPUSSL_UNROLL
  for (int i = first; i < end; ++i) chosen[i] = simt::LoadOnce(table.far[i * W::kThreads]);
  GPUSSL_UNROLL
  for (int entry = 1; entry < W::kFar; ++entry) {
    GPUSSL_UNROLL
    for (int i = first; i < end; ++i) {
      keep(entry, i, simt::LoadOnce(table.far[entry * W::kEntrySlots + i * W::kThreads]));
    }
  }
  // Unrolled, these loads would all start at once and spill.
  GPUSSL_NO_UNROLL
  for (int entry = 0; entry < W::kNear; ++entry) {
    GPUSSL_UNROLL
    for (int i = first; i < end; ++i) {
      keep(W::kFar + entry, i, table.near[entry * W::kEntrySlots + i * W::kThreads]);
    }
  }
}

template <typename W>
using WideTurns = std::conditional_t<W::kTakeTurns, simt::Turns, simt::NoTurns>;

// RaiseBySchedule takes x = 1 in Montgomery form, and leaves the power of the table's base.
template <typename W, typename Group>
GPUSSL_DEVICE void RaiseBySchedule(Group& group, const WideArguments& arguments,
                                   const WideMemory<W>& memory, WideTable table, WideWords<W>& x) {
  static_assert(!W::kTakeTurns || W::kThreads == 8 * simt::kWarp);
  const WideTurns<W> turns(simt::Uniform(group, group.thread() / simt::kWarp), arguments.once);
  WideStep<W, Group, WideTurns<W>> step(group, memory, turns);
  WideNumber<W> power;

  turns.Begin();
  GPUSSL_NO_UNROLL
  for (int period = arguments.periods - 1; period >= 0; --period) {
    const uint32_t plan = memory.schedule[period];
#ifdef __CUDACC__
#pragma unroll W::kUnrolled
#endif
    for (int position = 0; position < kWidePeriod; ++position) {
      const uint32_t multiplies = plan & 1U << position;
      const auto scan = [&](int first, int end) {
        if (position == 0) Scan<W>(table, plan >> 8, first, end, power);
      };
      step.MultiplyInA(x, scan, [&](int i, int task, uint32_t own) {
        return IfSet(multiplies, power[i].a[task], own);
      });
      step.DivideInB(x, [&](int i, int task, uint32_t own) {
        return IfSet(multiplies, power[i].b[task], own);
      });
    }
  }
  turns.End();
}

}  // namespace gpussl::rsa
