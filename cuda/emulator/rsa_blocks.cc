#include "cuda/emulator/rsa_blocks.h"

#include <cstdio>
#include <cstdlib>
#include <memory>

#include "cuda/base/wiped.h"
#include "cuda/device/rsa_sequence.h"
#include "cuda/emulator/emulated_group.h"
#include "cuda/simt/bounds.h"

namespace gpussl {
namespace {

template <typename Kernel>
bool RunKernel(Fibers& fibers, const rsa::Arguments& arguments) {
  const auto memory = std::make_unique<typename Kernel::Memory>();
  for (int index = 0; index < Kernel::Blocks(arguments); ++index) {
    std::memset(static_cast<void*>(memory.get()), 0xa5, sizeof(*memory));  // It starts as anything.
    EmulatedBlock block = {.fibers = fibers, .index = index, .threads = Kernel::kThreads};
    fibers.Run(Kernel::kThreads, [&](int thread) {
      EmulatedGroup group(block, thread);
      Kernel::Run(group, arguments, *memory);
    });
    Wipe(block.mailboxes, sizeof(block.mailboxes));
    if (block.trapped) return false;
  }
  return true;
}

}  // namespace

bool EmulateRsaLaunch(Fibers& fibers, const rsa::Launch& launch, const rsa::Arguments& arguments) {
  simt::bounds_record = {};
  bool ran = true;
  rsa::ForEachKernel(launch.size, launch.plan, [&]<typename Kernel>(Kernel) {
    ran = ran && RunKernel<Kernel>(fibers, arguments);
  });
  if (const auto [broken, excused] = simt::bounds_record; ran && broken != nullptr && !excused) {
    std::fprintf(stderr, "gpussl: an emulated kernel broke its bound %s\n", broken);
    std::abort();
  }
  return ran;
}

}  // namespace gpussl
