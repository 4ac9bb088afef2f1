// The emulator: each stream is a thread of the host, which runs the kernels' own source.
#pragma once

#include <memory>

#include "cuda/device/processor.h"

namespace gpussl {

// An H100's multiprocessor.
inline constexpr Limits kEmulatedLimits = {.multiprocessors = 1,
                                           .threads = 2048,
                                           .registers = 64 << 10,
                                           .shared_bytes = 228 << 10,
                                           .reserved_bytes = 1 << 10};

[[nodiscard]] std::unique_ptr<Processor> OpenEmulatedProcessor(
    int streams, const Limits& limits = kEmulatedLimits);

}  // namespace gpussl
