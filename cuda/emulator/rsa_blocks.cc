#include "cuda/emulator/rsa_blocks.h"

#include <array>
#include <memory>

#include "cuda/base/wiped.h"
#include "cuda/emulator/emulated_group.h"
#include "cuda/rsa/operation.h"
#include "cuda/rsa/wide_power.h"

namespace gpussl {
namespace {

using rsa::Plan;

// RunKernel calls `body` with each thread's group and its block's shared memory.
template <typename Memory>
bool RunKernel(Fibers& fibers, int blocks, int threads, const auto& body) {
  const auto memory = std::make_unique<Memory>();
  for (int index = 0; index < blocks; ++index) {
    std::memset(memory.get(), 0xa5, sizeof(Memory));  // A GPU's shared memory starts as anything.
    EmulatedBlock block = {.fibers = fibers, .index = index, .threads = threads};
    fibers.Run(threads, [&](int thread) {
      EmulatedGroup group(block, thread);
      body(group, *memory);
    });
    Wipe(block.mailboxes, sizeof(block.mailboxes));
    if (block.trapped) return false;
  }
  return true;
}

template <typename S, Plan kPlan>
bool RunOperations(Fibers& fibers, const rsa::Launch& launch, const rsa::Arguments& arguments,
                   const auto& stage) {
  using Memory = rsa::BlockMemory<S, kPlan>;
  return RunKernel<Memory>(
      fibers, rsa::Blocks(launch), S::kThreads, [&](EmulatedGroup& group, Memory& memory) {
        stage(rsa::Operation<S, kPlan, EmulatedGroup>(group, arguments, memory));
      });
}

template <typename S>
bool Emulate(Fibers& fibers, const rsa::Launch& launch, const rsa::Arguments& arguments) {
  const auto whole = [](auto operation) { operation.Run(); };
  if (launch.plan == Plan::kLatency) {
    return RunOperations<S, Plan::kLatency>(fibers, launch, arguments, whole);
  }
  if (launch.plan == Plan::kThroughput) {
    return RunOperations<S, Plan::kThroughput>(fibers, launch, arguments, whole);
  }
  using W = rsa::WideShape<S>;
  const auto begin = [&](auto operation) { operation.Begin(arguments); };
  const auto power = [&](EmulatedGroup& group, typename W::Constants& constants) {
    rsa::WidePower<S, EmulatedGroup>(group, arguments, constants).Run();
  };
  const auto end = [&](auto operation) { operation.End(arguments); };
  return RunOperations<S, Plan::kWide>(fibers, launch, arguments, begin) &&
         RunKernel<typename W::Constants>(fibers, rsa::WideBlocks(launch), W::kThreads, power) &&
         RunOperations<S, Plan::kWide>(fibers, launch, arguments, end);
}

}  // namespace

bool EmulateRsaLaunch(Fibers& fibers, const rsa::Launch& launch, const rsa::Arguments& arguments) {
  constexpr std::array kBySize = {Emulate<rsa::Shape<0>>, Emulate<rsa::Shape<1>>,
                                  Emulate<rsa::Shape<2>>, Emulate<rsa::Shape<3>>};
  return kBySize.at(launch.size)(fibers, launch, arguments);
}

}  // namespace gpussl
