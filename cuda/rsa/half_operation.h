// The latency plan. Blocks 2 j and 2 j + 1 blind and raise task j modulo p and modulo q.
//
// The two meet in device memory. Whichever begins first reads the input for both, and whichever
// ends last recombines and checks. A block only ever waits for one that is running, so a launch
// needs no more than one block on the device at a time.
//
// Secret and public: as in operation.h. The order in which the blocks arrive is public too.
#pragma once

#include <cstdint>

#include "cuda/rsa/chain.h"
#include "cuda/rsa/latency_ending.h"
#include "cuda/rsa/layout.h"
#include "cuda/rsa/operation.h"
#include "cuda/simt/wipe.h"

namespace gpussl::rsa {

template <typename L>
struct LatencyMemory {
  ChainBuffers<L> buffers;
  alignas(16) uint32_t limbs[2][L::kModulusLimbs];  // Of the blinding value and of the input.
  uint8_t exponent_digits[L::kMostDigits + 1];
  EndingMemory<L> ending;
};

// HalfOperation is one thread's part in one half of a task.
template <typename L, typename Group>
class HalfOperation {
 public:
  GPUSSL_DEVICE HalfOperation(Group& group, const Arguments& arguments, LatencyMemory<L>& memory)
      : group_(group),
        arguments_(arguments),
        tables_(arguments.tables->latency),
        memory_(memory),
        meeting_(static_cast<Meeting*>(arguments.workspace)[group.block() / 2]) {}

  // Every thread of the block must make this call.
  GPUSSL_DEVICE void Run() {
    if (arguments_.fault == Fault::kTrap) return group_.Trap();
    // Both come over the bus, side by side.
    const BlockTasks tasks(arguments_, group_.block() / 2, 1);
    Task& task = *tasks.first;
    const uint32_t blinding = thread() < L::kPrimeLimbs ? task.blinding[thread()] : 0;
    const bool first = !NotZero([&] { return simt::TakeTicket(meeting_.begun); });
    const uint32_t input = first && has_limb() ? ReadInput<L>(task, thread()) : 0;

    const KeyImage& key = *tasks.first_key;
    const uint32_t e = simt::LoadPublic(key.public_exponent);
    const auto limbs = static_cast<int>(simt::LoadPublic(key.exponent_limbs));
    UnpackExponent(key.latency[half()]);
    if (has_limb()) memory_.limbs[0][thread()] = blinding;
    if (first) ShareInput(input);
    Chain<L, Group> chain(group_, tables_, key.latency[half()], memory_.buffers);
    if (!first) AwaitInput();
    Report(chain, key, e, Exponentiate(chain, e, limbs));

    group_.Barrier();
    const bool last = NotZero([&] { return simt::Arrive(meeting_.done); });
    if (!last) return simt::WipeShared(group_, memory_, kLatencyThreads);
    EndMeeting();
    Ending<L, Group> ending(group_, tables_, key, arguments_.fault, memory_.ending);
    Release(task, ending.FormAndCheck());
  }

 private:
  using Words = ChainWords<L>;
  static_assert(kLatencyThreads >= L::kModulusLimbs);

  GPUSSL_DEVICE int thread() const { return group_.thread(); }
  GPUSSL_DEVICE int half() const { return group_.block() % 2; }
  GPUSSL_DEVICE bool has_limb() const { return thread() < L::kModulusLimbs; }

  // Damage is the bit that a test's fault flips at `stage` in one thread of the p half.
  GPUSSL_DEVICE uint32_t Damage(Fault stage, int target) const {
    return arguments_.fault == stage && half() == 0 && thread() == target ? 1 : 0;
  }
  GPUSSL_DEVICE Words Damaged(Fault stage, int number, Words x) const {
    x.word[0] ^= Damage(stage, 2 * number);
    return x;
  }

  // NotZero has one thread make a call, and tells the block about its result.
  template <typename Call>
  GPUSSL_DEVICE bool NotZero(const Call& call) const {
    uint32_t result = 0;
    if (thread() == 0) result = call();
    return group_.AnyInBlock(result != 0);
  }

  GPUSSL_DEVICE void KeepInput(uint32_t limb) {
    if (has_limb()) memory_.limbs[1][thread()] = limb ^ Damage(Fault::kInput, 0);
    group_.Barrier();
  }

  GPUSSL_DEVICE void ShareInput(uint32_t limb) {
    if (has_limb()) meeting_.findings.input[thread()] = limb;
    KeepInput(limb);
    if (thread() == kLatencyThreads - 1) simt::Arrive(meeting_.has_input);
  }

  GPUSSL_DEVICE void AwaitInput() {
    while (!NotZero([&] { return simt::HasArrived(meeting_.has_input); })) {
    }
    KeepInput(has_limb() ? simt::LoadAfresh(meeting_.findings.input[thread()]) : 0);
  }

  // Each digit gets a byte, which a step reads in one instruction.
  GPUSSL_DEVICE void UnpackExponent(const LatencyHalf& key) {
    constexpr int kPerWord = DigitsPerWord(L::kRadix);
    constexpr int kBits = L::kRadix - 1;
    constexpr int kRounds = L::kMostDigits / kLatencyThreads + 1;
    uint32_t words[kRounds];
    GPUSSL_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      words[round] = key.digits[(round * kLatencyThreads + thread()) / kPerWord % kMaxPrimeLimbs];
    }
    GPUSSL_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const int i = round * kLatencyThreads + thread();
      if (i > L::kMostDigits) break;
      memory_.exponent_digits[i] = (words[round] >> thread() % kPerWord * kBits) % (1 << kBits);
    }
  }

  // RaiseToELessOne is Chain::Raise for that exponent.
  GPUSSL_DEVICE static Words RaiseToELessOne(Chain<L, Group>& chain, const Words& x, uint32_t e) {
    return chain.Raise(x, DigitsIn(simt::BitWidth(e - 1), L::kRadix),
                       [rest = e - 1](int /*step*/) mutable {
                         const uint32_t digit = rest % L::kRadix;
                         rest /= L::kRadix;
                         return digit;
                       });
  }

  // Exponentiate returns m^d in both numbers. With t = m * r^(e - 1), that is t * (t * r)^(d - 1).
  GPUSSL_DEVICE Words Exponentiate(Chain<L, Group>& chain, uint32_t e, int limbs) const {
    Words r_and_m = WordsOfLimbs<L>(tables_, memory_.limbs[chain.number()],
                                    [&](int word) { return chain.slot(word); });
    // This leaves a sound number that is congruent to m - M, which is the hardest fault to see.
    if (arguments_.fault == Fault::kReduction && half() == 0) {
      r_and_m = chain.Either(r_and_m, chain.WithExtraExcess(r_and_m));
    }
    const Words t = RaiseToELessOne(chain, r_and_m, e);
    const Words base_and_t =
        chain.Multiply(chain.Either(chain.Other(t), t), chain.Either(r_and_m, chain.one()));
    const volatile uint8_t* const digits = memory_.exponent_digits;
    const Words root = Damaged(
        Fault::kPower, 1,
        chain.Raise(Damaged(Fault::kBlinding, 0, base_and_t), DigitsIn(32 * limbs, L::kRadix),
                    [digits](int step) -> uint32_t { return digits[step]; }));
    return chain.Either(chain.Other(root), root);
  }

  // Report fills in this half's findings. Its share is the root divided by the other prime modulo
  // its own, and then multiplied by the other prime.
  GPUSSL_DEVICE void Report(Chain<L, Group>& chain, const KeyImage& key, uint32_t e,
                            const Words& root) const {
    Words factor;
    GPUSSL_UNROLL
    for (int w = 0; w < L::kOwned; ++w) {
      factor.word[w] = key.latency[half()].crt_factor[chain.slot(w)];
    }
    const Words divided = chain.Multiply(root, factor);
    const Words power = RaiseToELessOne(chain, root, e);

    // Four lanes own each word of the tail, and one of them reports it.
    const int words = chain.number() == 0 ? 0 : thread() % 8 == 2 ? L::kOwned : 2;
    Findings& findings = meeting_.findings;
    GPUSSL_UNROLL
    for (int w = 0; w < L::kOwned; ++w) {
      const int j = chain.slot(w);
      const LatencyConstants& constants = tables_.by_slot[j];
      const Prime prime = constants.prime;
      const uint32_t share = Times(divided.word[w], key.latency[1 - half()].own[j], prime);
      const uint32_t digits[] = {Times(root.word[w], constants.to_digit, prime),
                                 Times(power.word[w], constants.to_digit, prime),
                                 Times(share, constants.to_share, prime)};
      if (w >= words) continue;
      findings.root[half()][j] = digits[0];
      findings.power[half()][j] = digits[1];
      findings.share[half()][j] = digits[2];
    }
  }

  // EndMeeting takes the findings, and leaves zeros for the next launch.
  GPUSSL_DEVICE void EndMeeting() {
    constexpr int kWords = sizeof(Findings) / sizeof(uint32_t);
    constexpr int kRounds = (kWords + kLatencyThreads - 1) / kLatencyThreads;
    auto* const from = reinterpret_cast<uint32_t*>(&meeting_.findings);
    auto* const to = reinterpret_cast<uint32_t*>(&memory_.ending.findings);
    uint32_t words[kRounds];
    GPUSSL_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const int i = round * kLatencyThreads + thread();
      words[round] = i < kWords ? simt::LoadAfresh(from[i]) : 0;
    }
    GPUSSL_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const int i = round * kLatencyThreads + thread();
      if (i >= kWords) break;
      to[i] = words[round];
      from[i] = 0;
    }
    if (thread() == 0) meeting_.begun = meeting_.has_input = meeting_.done = 0;
    group_.Barrier();
  }

  // Release writes an output that passed, wipes shared memory, and then gives the verdict.
  GPUSSL_DEVICE void Release(Task& task, bool passed) {
    if (!passed) {
      simt::ExcuseBounds();
    } else if (has_limb()) {
      task.output[L::kModulusLimbs - 1 - thread()] =
          simt::SwapBytes(memory_.ending.output[thread()]);
    }
    simt::WipeShared(group_, memory_, kLatencyThreads);
    group_.Barrier();
    if (thread() == 0) simt::PublishToHost(task.verdict, passed ? kTaskPassed : kTaskFailedCheck);
  }

  Group& group_;
  const Arguments& arguments_;
  const LatencyTables& tables_;
  LatencyMemory<L>& memory_;
  Meeting& meeting_;
};

}  // namespace gpussl::rsa
