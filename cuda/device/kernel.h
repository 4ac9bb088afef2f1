// A kernel as a device takes it, whatever it computes.
//
// In the source, a kernel is a type with:
//   kThreads, Memory   a block's threads and its shared memory;
//   kResidentBlocks    the blocks that must fit a multiprocessor's registers;
//   Run(group, arguments, memory)   what each thread does.
//
// A family names its kernels in one KernelList. A file of gpu/ instantiates GpuEntries for that
// list, and a file of emulator/ instantiates EmulatedEntries. No other file compiles their code.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <type_traits>

namespace gpussl {

class Fibers;

// It runs a kernel's blocks one after another, and returns false if one trapped.
using EmulatedEntry = bool (*)(Fibers& fibers, const void* arguments, int blocks);

struct Kernel {
  const void* on_gpu;
  EmulatedEntry emulated;
  int threads;
  int resident_blocks;
  int shared_bytes;
};

template <typename ItsArguments, typename... Kernels>
struct KernelList {
  using Arguments = ItsArguments;
};

template <typename List>
std::span<const void* const> GpuEntries();
template <typename List>
std::span<const EmulatedEntry> EmulatedEntries();

template <typename K, typename Arguments, typename... Kernels>
[[nodiscard]] Kernel KernelOf(KernelList<Arguments, Kernels...> /*list*/) {
  using List = KernelList<Arguments, Kernels...>;
  constexpr std::array kMatches = {std::is_same_v<K, Kernels>...};
  constexpr size_t kIndex = std::ranges::find(kMatches, true) - kMatches.begin();
  static_assert(kIndex < sizeof...(Kernels), "the kernel is not in the list");
  return {.on_gpu = GpuEntries<List>()[kIndex],
          .emulated = EmulatedEntries<List>()[kIndex],
          .threads = K::kThreads,
          .resident_blocks = K::kResidentBlocks,
          .shared_bytes = sizeof(typename K::Memory)};
}

}  // namespace gpussl
