// The wide plan. Blocks 2 j and 2 j + 1 blind and raise the tasks of segment j, modulo p and modulo
// q. They meet in device memory, and whichever ends last recombines and checks. A block only ever
// waits for a room, which a running block holds.
//
// Each half reads the inputs for itself, and the check reads them once more. An output is released
// only if it is right for the input that the check read.
//
// Secret: keys, inputs, outputs, blinding values and all that follows from them. They choose no
//         branch, address or loop count.
// Public: the modulus, the public exponent, the primes' lengths, whether each check passed, the
//         order in which the blocks arrive, and their rooms.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/rsa/layout.h"
#include "cuda/rsa/wide_entries.h"
#include "cuda/rsa/wide_power.h"
#include "cuda/rsa/wide_recombination.h"
#include "cuda/simt/address.h"
#include "cuda/simt/bounds.h"
#include "cuda/simt/reveal.h"
#include "cuda/simt/wipe.h"

namespace gpussl::rsa {

// ThreadsFor is how many of a block's threads run.
template <typename W>
GPUSSL_DEVICE int ThreadsFor(const Segment& segment) {
  constexpr int kTogether = WideTurns<W>::kThreads;
  return (2 * segment.count + kTogether - 1) / kTogether * kTogether;
}

// WideOperation is one thread's part in its block's tasks. Every running thread of the block must
// make each call.
template <typename W, typename Group>
class WideOperation {
 public:
  GPUSSL_DEVICE WideOperation(Group& group, const WideArguments& arguments, WideMemory<W>& memory)
      : group_(group),
        arguments_(arguments),
        memory_(memory),
        segment_(simt::LoadPublic(arguments.segments[group.block() / 2])),
        meetings_(arguments.meetings + segment_.first),
        room_number_(simt::LoadPublic(meetings_->rooms[half()])),
        room_(*reinterpret_cast<WideRoom<W>*>(arguments.rooms + room_number_ * kWideRoomBytes)) {}

  GPUSSL_DEVICE WideTable table() const { return {room_.far + thread(), memory_.near + thread()}; }

  // Begin prepares the exponentiation, and returns 1 in Montgomery form.
  GPUSSL_DEVICE WideWords<W> Begin() const {
    const WideHalf& own = key().wide.halves[half()];
    GPUSSL_NO_UNROLL
    for (int i = thread(); i < W::kPeriods; i += threads()) memory_.schedule[i] = own.schedule[i];
    LoadWideBases<W>(group_, threads(), tables(), own, memory_);
    Blind(own);
    WideWords<W> one;
    ForEachWord<W>([&](int i, int task) { one(i, task) = own.one[4 * i + thread() % 4]; });
    return one;
  }

  GPUSSL_DEVICE void Finish(WideWords<W>& power) const {
    LeaveHalf(power);
    Wipe();
    uint32_t before = 0;
    if (thread() == 0) before = simt::Arrive(meetings_->done);
    if (!group_.AnyInBlock(before != 0)) return LeaveRoom();

    // The room has one place for limbs, so the input passes through it before the output.
    const WideEntry input = PutInput(factor(), 0);
    Recombine();
    const WideEntry output = PutLimbs<W, W::kModulusLimbs>(group_, entry(3), tables(), room_);
    uint32_t wrong = ReachesModulus<W>(key(), room_, thread() / 2) << thread() / 2 % 2;
    GPUSSL_NO_UNROLL
    for (const WideHalf& own : key().wide.halves) wrong |= OutputIsWrong(own, input, output);
    Release(wrong);
  }

 private:
  static constexpr int kTasksPerWarp = simt::kWarp / 2;
  static_assert(sizeof(WideRoom<W>) <= kWideRoomBytes);

  GPUSSL_DEVICE int thread() const { return group_.thread(); }
  GPUSSL_DEVICE int threads() const { return ThreadsFor<W>(segment_); }
  GPUSSL_DEVICE int lane() const { return thread() % simt::kWarp; }
  GPUSSL_DEVICE int half() const { return group_.block() % 2; }
  GPUSSL_DEVICE int first_of_warp() const { return thread() / simt::kWarp * kTasksPerWarp; }
  GPUSSL_DEVICE Task& task(int row) const { return arguments_.tasks[segment_.first + row]; }
  GPUSSL_DEVICE const KeyImage& key() const { return *simt::InDeviceMemory(segment_.key); }
  GPUSSL_DEVICE const WideTables& tables() const { return *arguments_.tables; }
  GPUSSL_DEVICE WideEntry factor() const { return room_.factor + thread(); }
  GPUSSL_DEVICE WideEntry entry(int number) const {
    return number < W::kFar ? table().far + number * W::kEntrySlots
                            : table().near + (number - W::kFar) * W::kEntrySlots;
  }

  // Damage is the bit that a test's fault flips at `stage`, in the thread that holds the first
  // residue of the first task. Elsewhere it is 0.
  GPUSSL_DEVICE uint32_t Damage(Fault stage) const {
    return arguments_.fault == stage && thread() == 0 ? 1 : 0;
  }
  GPUSSL_DEVICE uint32_t DamageToP(Fault stage) const { return half() == 0 ? Damage(stage) : 0; }
  GPUSSL_DEVICE WideEntry Damaged(Fault stage, WideEntry number) const {
    if (DamageToP(stage) != 0) number->b[0] ^= 1;
    return number;
  }

  // Fetch brings kLimbs limbs of each of the warp's tasks over the bus, into the room. A row that
  // has no task gets zeros.
  template <int kLimbs, typename LimbOf>
  GPUSSL_DEVICE void Fetch(const LimbOf& limb_of) const {
    group_.WarpBarrier();
    GPUSSL_NO_UNROLL
    for (int limb = lane(); limb < kLimbs; limb += simt::kWarp) {
      uint32_t words[kTasksPerWarp];
      GPUSSL_UNROLL
      for (int i = 0; i < kTasksPerWarp; ++i) {
        const int row = first_of_warp() + i;
        words[i] = row < segment_.count ? limb_of(task(row), limb) : 0;
      }
      GPUSSL_UNROLL
      for (int i = 0; i < kTasksPerWarp; ++i) room_.limbs[limb][first_of_warp() + i] = words[i];
    }
    group_.WarpBarrier();
  }

  GPUSSL_DEVICE WideEntry PutInput(WideEntry to, uint32_t damage) const {
    Fetch<W::kModulusLimbs>([](const Task& task, int limb) {
      return simt::SwapBytes(simt::LoadAfresh(task.input[W::kModulusLimbs - 1 - limb]));
    });
    if (damage != 0) room_.limbs[0][0] ^= damage;
    group_.WarpBarrier();
    return PutLimbs<W, W::kModulusLimbs>(group_, to, tables(), room_);
  }
  GPUSSL_DEVICE WideEntry PutBlinding(WideEntry to) const {
    Fetch<W::kPrimeLimbs>([](const Task& task, int limb) { return task.blinding[limb]; });
    return PutLimbs<W, W::kPrimeLimbs>(group_, to, tables(), room_);
  }
  GPUSSL_DEVICE WideEntry PutUnit(WideEntry to) const {
    return PutConstant<W>(group_, to, [&](int i) { return tables().by_residue[i].unit; });
  }
  GPUSSL_DEVICE WideEntry Put(WideEntry to, const Residue* words) const {
    return PutConstant<W>(group_, to, [&](int i) { return words[i]; });
  }

  // Blind fills the table and the factor. It needs no inverse: with t = m * r^(e - 1), m^d is
  // t * (t * r)^(d - 1). The blinding value is taken as the Montgomery form of r.
  //
  // Bounds: m / A is below P^2 / A + S p. t is below 2 S p, and as crt_factor is below
  //         2^20 P < A / 2, so is the factor.
  GPUSSL_DEVICE void Blind(const WideHalf& own) const {
    const WideEntry m = entry(0);
    const WideEntry r = entry(1);
    const WideEntry t = entry(2);
    const WideEntry spare = entry(3);
    const auto power_of_r = [&] {
      PutBlinding(r);
      const uint32_t exponent = simt::LoadPublic(key().public_exponent) - 1;
      if (exponent != 0) return Steps::Raise(t, r, exponent);
      PutConstant<W>(group_, t, [&](int i) { return Residue{0, own.one[i]}; });
      return Steps::Multiply(t, t, t, 0);
    };
    // The base's square waits in the last entry.
    const auto next_power = [&](int number) {
      return Steps::Multiply(entry(number), entry(number - 1), spare).InBothBases();
    };
    RunStages<W>(
        group_, memory_,
        [&] { return Steps::Multiply(m, PutUnit(spare), PutInput(m, DamageToP(Fault::kInput))); },
        [&] {
          Put(spare, own.a_squared);
          return Steps::Multiply(m, Damaged(Fault::kReduction, m), spare, 2).InBothBases();
        },
        power_of_r, [&] { return Steps::Multiply(t, t, m); },
        [&] { return Steps::Multiply(factor(), t, Put(spare, own.crt_factor)).InBothBases(); },
        [&] { return Steps::Multiply(entry(0), Damaged(Fault::kBlinding, t), r).InBothBases(); },
        [&] { return Steps::Multiply(spare, entry(0), entry(0)).InBothBases(); },
        [&] { return next_power(1); }, [&] { return next_power(2); },
        [&] { return next_power(3); });
  }

  // LeaveHalf unblinds the power, and leaves it for the block that ends last.
  GPUSSL_DEVICE void LeaveHalf(WideWords<W>& power) const {
    const WideEntry u = entry(kWideEntries - 1);
    ForEachWord<W>([&](int i, int task) { u[i * W::kThreads].b[task] = power(i, task); });
    Take<W>(group_, memory_, Steps::Multiply(u, Damaged(Fault::kPower, u), factor()));
    ForEachSlot<W>(group_, u, [&](const WideSlot& slot, int residue) {
      const int row = thread() / 4 * 2;
      if (row < segment_.count) meetings_[row].words[half()][residue] = slot.b[0];
      if (row + 1 < segment_.count) meetings_[row + 1].words[half()][residue] = slot.b[1];
    });
  }

  // Recombine leaves each output in the room's limbs, and zeros in the meeting.
  GPUSSL_DEVICE void Recombine() const {
    const int row = thread() / 2;
    const auto take_word = [&](int j) {
      if (row >= segment_.count) return 0U;
      uint32_t& kept = meetings_[row].words[thread() % 2][j];
      const uint32_t word = simt::LoadAfresh(kept);
      kept = 0;
      return word ^ Damage(Fault::kRecombination);
    };
    uint32_t u[W::kPrimeLimbs + 1] = {};
    LimbsOfHalf<W>(tables(), take_word, u);
    group_.WarpBarrier();
    const uint32_t is_negative = JoinHalves<W>(group_, key(), u, room_);
    if (thread() % 2 == 0) {
      AddModulus<W>(key(), is_negative + Damage(Fault::kFinalReduction), room_, row);
      room_.limbs[0][row] ^= Damage(Fault::kOutput);
    }
    group_.WarpBarrier();
  }

  // OutputIsWrong returns a bit for each of its two tasks in which this thread sees that s^e != m
  // modulo one prime.
  //
  // One faulty CRT result gives away the key, so the check trusts nothing computed so far: it
  // starts from the limbs that were read and the limbs that will be written, and makes its matrices
  // again. It keeps m clear of the key's A^2, so that a damaged one cannot cancel out.
  //
  // Bounds: it compares s^e / A^2 with m / A^2, which are below 2 S p even if p is short.
  GPUSSL_DEVICE uint32_t OutputIsWrong(const WideHalf& own, WideEntry m, WideEntry s) const {
    group_.Barrier();
    LoadWideBases<W>(group_, threads(), tables(), own, memory_);
    const WideEntry left = entry(0);
    const WideEntry right = entry(1);
    const WideEntry unit = PutUnit(entry(2));
    RunStages<W>(
        group_, memory_, [&] { return Steps::Multiply(left, unit, s); },
        [&] { return Steps::Multiply(left, left, Put(right, own.a_squared), 2).InBothBases(); },
        [&] { return Steps::Raise(left, left, simt::LoadPublic(key().public_exponent)); },
        [&] { return Steps::Multiply(left, left, unit, 3); },
        [&] { return Steps::Multiply(right, unit, m); },
        [&] { return Steps::Multiply(right, right, unit); });
    return Differ(own, left, right, 0) | Differ(own, left, right, 1) << 1;
  }

  // Differ returns 1 in some thread of the four unless one task's x and y are equal modulo p.
  //
  // If they are, x - y + 2^17 p = j p for a j below 2^18. The first residue yields j, and as the
  // sides differ by less than 2^19 P < B, base B proves the equation.
  GPUSSL_DEVICE uint32_t Differ(const WideHalf& own, WideEntry x, WideEntry y, int task) const {
    constexpr uint32_t kSpread = 1 << kWideSpreadBits;
    uint32_t j = 0;
    uint32_t differences = 0;
    GPUSSL_NO_UNROLL
    for (int i = 0; i < W::kShare; ++i) {
      const int residue = 4 * i + thread() % 4;
      const Prime b = tables().by_residue[residue].b;
      const uint32_t p = own.own[residue].b;
      const uint32_t minuend = Times(x[i * W::kThreads].b[task], 1, b) + b.value;
      const uint32_t difference = Canonical(minuend - Times(y[i * W::kThreads].b[task], 1, b), b);
      const uint32_t multiple = Canonical(difference + Times(kSpread, p, b), b);
      if (i == 0) j = simt::FirstOfQuad(group_, Times(multiple, own.over_own, b)) % (2 * kSpread);
      differences |= multiple ^ Times(j, p, b);
    }
    return IfSet(differences, 1, 0);
  }

  // Release writes the outputs that passed, wipes the block's memory, and then gives the verdicts.
  GPUSSL_DEVICE void Release(uint32_t wrong) const {
    wrong |= group_.Shuffle(wrong, lane() ^ 1);
    wrong |= group_.Shuffle(wrong, lane() ^ 2);
    // Two bits for each of the warp's tasks.
    const uint32_t failed = simt::Reveal(group_.Ballot((wrong >> thread() / 2 % 2 & 1) != 0));
    GPUSSL_NO_UNROLL
    for (int i = 0; i < kTasksPerWarp && first_of_warp() + i < segment_.count; ++i) {
      const int row = first_of_warp() + i;
      if ((failed >> 2 * i & 1) != 0) {
        simt::ExcuseBounds();
        continue;
      }
      GPUSSL_UNROLL
      for (int first = 0; first < W::kModulusLimbs; first += simt::kWarp) {
        const int limb = first + lane();
        task(row).output[W::kModulusLimbs - 1 - limb] = simt::SwapBytes(room_.limbs[limb][row]);
      }
    }
    if (thread() == 0) meetings_->rooms[0] = meetings_->rooms[1] = meetings_->done = 0;
    Wipe();
    LeaveRoom();
    if (thread() % 2 == 0 && thread() / 2 < segment_.count) {
      simt::PublishToHost(task(thread() / 2).verdict,
                          (failed >> lane() & 1) != 0 ? kTaskFailedCheck : kTaskPassed);
    }
  }

  // Wipe clears shared memory and the room. It begins and ends with a barrier.
  GPUSSL_DEVICE void Wipe() const {
    simt::WipeShared(group_, memory_, threads());
    GPUSSL_NO_UNROLL
    for (int i = thread(); i < W::kFar * W::kEntrySlots; i += W::kThreads) room_.far[i] = {};
    GPUSSL_NO_UNROLL
    for (int i = thread(); i < W::kEntrySlots; i += W::kThreads) room_.factor[i] = {};
    GPUSSL_NO_UNROLL
    for (int limb = thread() % 2; limb < W::kModulusLimbs; limb += 2) {
      room_.limbs[limb][thread() / 2] = 0;
    }
    group_.Barrier();
  }

  GPUSSL_DEVICE void LeaveRoom() const {
    if (thread() == 0) simt::Unlock(arguments_.locks[room_number_]);
  }

  Group& group_;
  const WideArguments& arguments_;
  WideMemory<W>& memory_;
  const Segment segment_;
  WideMeeting* const meetings_;  // Of the segment's tasks.
  const uint32_t room_number_;
  WideRoom<W>& room_;
};

// TakeRoom returns the room's number in thread 0. It nearly always gets the first that it tries.
template <typename Group>
GPUSSL_DEVICE uint32_t TakeRoom(Group& group, const WideArguments& arguments) {
  for (uint32_t room = simt::Multiprocessor();; ++room) {
    if (room >= arguments.room_count) room = 0;
    bool is_taken = false;
    if (group.thread() == 0) is_taken = simt::TryToLock(arguments.locks[room]);
    if (group.AnyInBlock(is_taken)) return room;
  }
}

template <typename W>
struct WideKernel {
  using Memory = WideMemory<W>;
  static constexpr int kThreads = W::kThreads;
  static constexpr int kResidentBlocks = 1;

  template <typename Group>
  GPUSSL_DEVICE static void Run(Group& group, const WideArguments& arguments, Memory& memory) {
    if (arguments.fault == Fault::kTrap) return group.Trap();
    const Segment segment = simt::LoadPublic(arguments.segments[group.block() / 2]);
    const uint32_t room = TakeRoom(group, arguments);
    if (group.thread() == 0) arguments.meetings[segment.first].rooms[group.block() % 2] = room;
    if (!group.Narrow(ThreadsFor<W>(segment))) return;

    // The exponentiation needs every register, so what comes after it finds its memory anew.
    auto&& before = simt::Afresh(group);
    using Operation = WideOperation<W, std::remove_reference_t<decltype(before)>>;
    const Operation begun(before, arguments, memory);
    WideWords<W> x = begun.Begin();
    RaiseBySchedule<W>(group, arguments, memory, begun.table(), x);
    auto&& after = simt::Afresh(group);
    Operation(after, arguments, memory).Finish(x);
  }
};

}  // namespace gpussl::rsa
