// The throughput plan: a thread to each signature, whatever its key.
//
// A thread adds its terms from the top window down, with formulas that fail if the sum so far is
// plus or minus the next term, modulo n. For i > 0, their sum and their difference are odd
// multiples of 2^(w * i) below 2 * n in size, so neither is 0 or n. For i = 0, their sum is the
// scalar, and their difference is n only if t_0 = 2^w - (n modulo 2^(w + 1)) is negative. So
// nothing fails if bit w of n is clear.
//
// A warp picks its 32 terms with the tensor cores: it multiplies the window, as a matrix of bytes,
// by a row for each thread that has a single 1. A shuffle would do, but with a secret lane.
//
// A block shares one division modulo p and one modulo n. A fault in either spoils all of its
// signatures, and each fails its own check.
#pragma once

#include <cstdint>

#include "cuda/ec/divide.h"
#include "cuda/ec/signature.h"
#include "cuda/ec/windows.h"
#include "cuda/simt/wipe.h"

namespace gpussl::ec {

template <typename Curve, typename Nonces = HashedNonces>
class ThroughputKernel {
  static constexpr int kWords = Curve::kWords;
  using Table = ThroughputTable<Curve>;
  using W = typename Table::W;
  using Number = ec::Number<Curve>;
  using Slot = ec::Slot<kWords>;
  using P = Modulo<Curve, kP>;
  using Task = Signature<Curve, Nonces>;

  static_assert((Curve::kN.word[0] >> W::kBits & 1) == 0, "the last addition could fail");

 public:
  static constexpr int kThreads = Curve::kThroughputThreads;
  static constexpr int kResidentBlocks = Curve::kThroughputResidentBlocks;
  static constexpr int Blocks(int tasks) { return (tasks + kThreads - 1) / kThreads; }

  struct Memory {
    Slot digests[kThreads];
    Slot divisors[2][kThreads];  // By Field. The first holds the scalar until the sum is made.
    Slot spare[2][kThreads];     // A term's x and y, then the divisors' inverses, then r and s.
    uint32_t seed[kSeedWords];
  };

  template <typename Group>
  GPUSSL_DEVICE static void Run(Group& group, const SigningArguments& arguments, Memory& memory) {
    const int thread = group.thread();
    const int first = group.block() * kThreads;
    const int count = arguments.count - first < kThreads ? arguments.count - first : kThreads;
    if (arguments.fault == static_cast<uint32_t>(Fault::kTrap)) return group.Trap();
    if (thread < static_cast<int>(kSeedWords)) memory.seed[thread] = arguments.seed[thread];
    // In the last warp that has tasks, the threads that have none repeat the last.
    const bool has_work = thread / simt::kWarp * simt::kWarp < count;
    const TaskHead head = has_work ? Read(group, arguments, memory) : TaskHead{};
    group.Barrier();

    const Task task(arguments, TaskOf(arguments, first + thread), head, memory.digests[thread],
                    memory.seed, thread == 0);
    const Mask passed = Sign(group, arguments, task, has_work, memory);
    memory.spare[0][thread].word[kWords] = passed;
    group.Barrier();

    GPUSSL_NO_UNROLL
    for (int at = thread; at < 2 * count * kWords; at += kThreads) {
      Task::GiveWord(arguments, first, at, memory.spare[0], memory.spare[1],
                     memory.spare[0][at / (2 * kWords)].word[kWords]);
    }
    simt::WipeShared(group, memory, kThreads);
    group.Barrier();
    if (thread < count) task.Publish(passed);
  }

 private:
  // It is (x / zz, y / zzz), where zz^3 = zzz^2.
  struct Point {
    Number x, y, zz, zzz;
  };

  GPUSSL_DEVICE static int TaskOf(const SigningArguments& arguments, int thread_of_grid) {
    return thread_of_grid < arguments.count ? thread_of_grid : arguments.count - 1;
  }

  // Read sets the digests of a warp, and returns this thread's head. Four lanes read each task, so
  // that the bus takes it in one request.
  template <typename Group>
  GPUSSL_DEVICE static TaskHead Read(Group& group, const SigningArguments& arguments,
                                     Memory& memory) {
    const int lane = group.thread() & (simt::kWarp - 1);
    const int first_owner = group.thread() - lane + lane / 4;
    const int quad = lane % 4;
    simt::Quad quads[4] = {};
    GPUSSL_UNROLL
    for (int round = 0; round < 4; ++round) {
      const int task = TaskOf(arguments, group.block() * kThreads + first_owner + 8 * round);
      if (quad < Task::kQuads) quads[round] = Task::ReadQuad(arguments, task, quad);
    }
    simt::Quad head = {};
    GPUSSL_UNROLL
    for (int round = 0; round < 4; ++round) {
      if (quad != 0 && quad < Task::kQuads) {
        Task::PlaceQuad(quads[round], quad, memory.digests[first_owner + 8 * round]);
      }
      GPUSSL_UNROLL
      for (int i = 0; i < 4; ++i) {
        const uint32_t word = group.Shuffle(quads[round].word[i], lane % 8 * 4);
        head.word[i] = lane / 8 == round ? word : head.word[i];
      }
    }
    group.WarpBarrier();
    Task::Shorten(Task::HeadIn(head), memory.digests[group.thread()]);
    return Task::HeadIn(head);
  }

  // Sign sets this thread's r and s, and returns whether they have passed the check. Every thread
  // calls it, and `has_work` is the same in a whole warp.
  template <typename Group>
  GPUSSL_DEVICE static Mask Sign(Group& group, const SigningArguments& arguments, const Task& task,
                                 bool has_work, Memory& memory) {
    const int thread = group.thread();
    Slot& scalar = memory.divisors[kP][thread];
    Slot& nonce = memory.divisors[kN][thread];
    Number top = {};  // The sum's X.
    Mask passed = 0;
    if (has_work) {
      nonce.Set(task.Damaged(Fault::kNonce, task.Nonce()));
      W::Recode(nonce.Get(), scalar);
      task.Damage(Fault::kScalar, scalar.word[1]);
      task.Damage(Fault::kDigest, memory.digests[thread].word[1]);
      const Point sum = AddTerms(
          group, static_cast<const Tables<Curve>*>(arguments.tables)->throughput, task, memory);
      passed = W::IsRecoded(nonce.GetAfresh(), scalar);
      scalar.Set(sum.zz);
      top = sum.x;
      passed &= Task::IsOnCurve(P::Multiply(sum.y, sum.y), top, scalar.Get());
    } else {
      scalar.Set(P::One());
      nonce.Set(P::One());
    }
    group.Barrier();
    // Blocks that share a multiprocessor give this work to different schedulers.
    const int turn = (thread / simt::kWarp + group.block()) % kWarps;
    if (turn == 0) InvertAll<kP>(group, memory);
    if (turn == 1) InvertAll<kN>(group, memory);
    group.Barrier();
    if (!has_work) return 0;

    Slot& r = memory.spare[kP][thread];
    Slot& s = memory.spare[kN][thread];
    const Number x = P::Multiply(top, task.Damaged(Fault::kDivisionByZ, r.Get()));
    passed &= Task::IsQuotient(x, top, scalar.GetAfresh());
    task.Sign(x, task.Damaged(Fault::kDivisionByNonce, s.Get()), r, s);
    return passed & task.Holds(task.Nonce(), x, r, s);
  }

  template <typename Group>
  GPUSSL_DEVICE static Point AddTerms(Group& group, const Table& table, const Task& task,
                                      Memory& memory) {
    Point sum = {.zz = P::One(), .zzz = P::One()};
    Term(group, table, W::kCount - 1, memory, sum.x, sum.y);
    task.Damage(Fault::kTerm, sum.x.word[1]);
    GPUSSL_NO_UNROLL
    for (int i = W::kCount - 2; i >= 0; --i) {
      Number run;
      Number rise;
      Term(group, table, i, memory, run, rise);
      run = P::Subtract(P::MultiplyInline(run, sum.zz), sum.x);
      rise = P::Subtract(P::MultiplyInline(rise, sum.zzz), sum.y);
      const Number square = P::MultiplyInline(run, run);
      const Number cube = P::MultiplyInline(run, square);
      sum.zz = P::MultiplyInline(sum.zz, square);
      const Number scaled = P::MultiplyInline(sum.x, square);
      sum.zzz = P::MultiplyInline(sum.zzz, cube);
      sum.y = P::MultiplyInline(sum.y, cube);
      sum.x = P::Subtract(P::MultiplyInline(rise, rise), cube);
      sum.x = P::Subtract(P::Subtract(sum.x, scaled), scaled);
      sum.y = P::Subtract(P::MultiplyInline(rise, P::Subtract(scaled, sum.x)), sum.y);
    }
    return sum;
  }

  // Term sets (x, y) to t_i * 2^(w * i) * G. A whole warp calls it with the same i.
  //
  // Lanes 4 * g to 4 * g + 3 have rows g and g + 8 of two tiles, in that order. Each of the four
  // gets its own piece of all four terms, and they trade those through shared memory.
  template <typename Group>
  GPUSSL_DEVICE static void Term(Group& group, const Table& table, int i, Memory& memory, Number& x,
                                 Number& y) {
    const uint32_t thread = group.thread();
    const uint32_t piece = thread % 4;
    const Digit digit = W::DigitOf(memory.divisors[kP][thread], i);
    uint32_t entries[4];
    GPUSSL_UNROLL
    for (int row = 0; row < 4; ++row) {
      entries[row] = group.Shuffle(digit.entry, static_cast<int>(thread & 28) + row);
    }
    uint32_t words[4][W::kPieceWords] = {};
    GPUSSL_NO_UNROLL
    for (int part = 0; part < W::kEntries / Table::kPartEntries; ++part) {
      AddPart(group, table.tiles[i][part], part * Table::kPartEntries, entries, words);
    }

    group.WarpBarrier();  // The last term has been read.
    GPUSSL_UNROLL
    for (int row = 0; row < 4; ++row) {
      Slot& slot = memory.spare[piece / 2][thread - piece + row];
      GPUSSL_UNROLL
      for (int j = 0; j < W::kPieceWords; ++j) {
        slot.word[piece % 2 * W::kPieceWords + j] = words[row][j];
      }
    }
    group.WarpBarrier();
    x = memory.spare[0][thread].Get();
    y = P::NegateIf(digit.is_negative, memory.spare[1][thread].Get());
  }

  // AddPart adds to each row's words its entry, if that is among those from `first` on.
  template <typename Group>
  GPUSSL_DEVICE static void AddPart(Group& group, const typename Table::Tile* tiles, uint32_t first,
                                    const uint32_t (&entries)[4],
                                    uint32_t (&words)[4][W::kPieceWords]) {
    constexpr int kSixteens = Table::kPartEntries / 16;
    const uint32_t lane = group.thread() & (simt::kWarp - 1);
    simt::LeftFragment ones[2][kSixteens / 2];
    GPUSSL_UNROLL
    for (int row = 0; row < 4; ++row) {
      const uint32_t place = (entries[row] & ~3U) - first - lane % 4 * 4;
      const uint32_t one = 1U << entries[row] % 4 * 8;
      GPUSSL_UNROLL
      for (int i = 0; i < kSixteens; ++i) {
        ones[row / 2][i / 2].word[i % 2 * 2 + row % 2] = simt::SelectIfEqual(place, 16 * i, one, 0);
      }
    }
    GPUSSL_UNROLL
    for (int tile = 0; tile < kWords; ++tile) {
      const simt::Quad low = tiles[tile][0][lane];
      const simt::Quad high = tiles[tile][1][lane];
      const simt::RightFragment bytes[kSixteens / 2] = {{{low.word[0], low.word[1]}},
                                                        {{low.word[2], low.word[3]}},
                                                        {{high.word[0], high.word[1]}},
                                                        {{high.word[2], high.word[3]}}};
      simt::SumFragment sums[2] = {};
      group.template MmaChain<kSixteens>(sums, ones, bytes);
      GPUSSL_UNROLL
      for (int i = 0; i < 8; ++i) {
        GPUSSL_ASSERT_BELOW(sums[i / 4].word[i % 4], 256);
        words[i / 2][tile / 2] += sums[i / 4].word[i % 4] << 8 * (tile % 2 * 2 + i % 2);
      }
    }
  }

  // InvertAll sets the spare slot of each divisor y to R / y, by Montgomery's trick. One warp
  // calls it. Each lane gathers one y from every warp, and the lanes then gather each other's.
  template <Field kField, typename Group>
  GPUSSL_DEVICE static void InvertAll(Group& group, Memory& memory) {
    using M = Modulo<Curve, kField>;
    const int lane = group.thread() & (simt::kWarp - 1);
    const Slot* const divisors = memory.divisors[kField];
    Slot* const spare = memory.spare[kField];
    Number all = divisors[lane].Get();
    GPUSSL_NO_UNROLL
    for (int i = lane + simt::kWarp; i < kThreads; i += simt::kWarp) {
      spare[i].Set(all);
      all = M::Multiply(all, divisors[i].Get());
    }
    Number others = M::One();
    GPUSSL_NO_UNROLL
    for (int distance = 1; distance < simt::kWarp; distance *= 2) {
      const Number theirs = Shuffle(group, all, lane ^ distance);
      all = M::Multiply(all, theirs);
      others = M::Multiply(others, theirs);
    }
    Number inverse = M::Multiply(Divide<Curve, kField>(group, M::One(), all), others);
    GPUSSL_NO_UNROLL
    for (int i = lane + kThreads - simt::kWarp; i >= simt::kWarp; i -= simt::kWarp) {
      spare[i].Set(M::Multiply(inverse, spare[i].Get()));
      inverse = M::Multiply(inverse, divisors[i].Get());
    }
    spare[lane].Set(inverse);
  }

  static constexpr int kWarps = kThreads / simt::kWarp;
};

}  // namespace gpussl::ec
