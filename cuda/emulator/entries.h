// Compiles a KernelList for the emulator.
#pragma once

#include <memory>

#include "cuda/base/wiped.h"
#include "cuda/device/kernel.h"
#include "cuda/emulator/emulated_group.h"

namespace gpussl {

template <typename K, typename Arguments>
bool Emulate(Fibers& fibers, const void* untyped_arguments, int blocks) {
  const Arguments& arguments = *static_cast<const Arguments*>(untyped_arguments);
  const auto memory = std::make_unique<typename K::Memory>();
  bool trapped = false;
  for (int index = 0; index < blocks && !trapped; ++index) {
    std::memset(static_cast<void*>(memory.get()), 0xa5, sizeof(*memory));  // It starts as anything.
    EmulatedBlock block = {.fibers = fibers, .index = index, .threads = K::kThreads};
    fibers.Run(K::kThreads, [&](int thread) {
      EmulatedGroup group(block, thread);
      K::Run(group, arguments, *memory);
    });
    Wipe(block.mailboxes, sizeof(block.mailboxes));
    trapped = block.trapped;
  }
  Wipe(memory.get(), sizeof(*memory));
  return !trapped;
}

template <typename Arguments, typename... Kernels>
std::span<const EmulatedEntry> EmulatedEntriesOf(KernelList<Arguments, Kernels...> /*list*/) {
  static constexpr EmulatedEntry kEntries[] = {Emulate<Kernels, Arguments>...};
  return kEntries;
}

template <typename List>
std::span<const EmulatedEntry> EmulatedEntries() {
  return EmulatedEntriesOf(List());
}

}  // namespace gpussl
