#include "cuda/emulator/rsa_blocks.h"

#include "cuda/emulator/emulated_group.h"
#include "cuda/rsa/operation.h"
#include "cuda/wiped.h"

namespace gpussl {
namespace {

using rsa::Plan;

template <int kSize, Plan kPlan>
bool EmulateBlock(Fibers& fibers, int index, const rsa::Arguments& arguments) {
  using S = rsa::Shape<kSize>;
  rsa::BlockMemory<S, kPlan> memory;
  std::memset(&memory, 0xa5, sizeof(memory));  // A GPU's shared memory starts as anything.
  EmulatedBlock block = {.fibers = fibers, .index = index, .threads = S::kThreads};
  fibers.Run(S::kThreads, [&](int thread) {
    EmulatedGroup group(block, thread);
    rsa::Operation<S, kPlan, EmulatedGroup>(group, arguments, memory).Run();
  });
  Wipe(block.mailboxes, sizeof(block.mailboxes));
  return !block.trapped;
}

using BlockFunction = bool (*)(Fibers&, int, const rsa::Arguments&);

template <Plan kPlan>
constexpr BlockFunction kBySize[rsa::kSizes] = {EmulateBlock<0, kPlan>, EmulateBlock<1, kPlan>,
                                                EmulateBlock<2, kPlan>, EmulateBlock<3, kPlan>};

}  // namespace

bool EmulateRsaLaunch(Fibers& fibers, const rsa::Launch& launch, const rsa::Arguments& arguments) {
  const BlockFunction emulate = launch.plan == Plan::kLatency
                                    ? kBySize<Plan::kLatency>[launch.size]
                                    : kBySize<Plan::kThroughput>[launch.size];
  for (int block = 0; block < rsa::Blocks(launch); ++block) {
    if (!emulate(fibers, block, arguments)) return false;
  }
  return true;
}

}  // namespace gpussl
