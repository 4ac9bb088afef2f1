// What the host makes for the ECDSA kernels: each curve's tables, and each key's image.
#pragma once

#include <cstdint>
#include <span>

#include "cuda/ec/task.h"
#include "cuda/ec/windows.h"

namespace gpussl::ec {

// FillTables takes some tens of milliseconds.
template <typename Curve>
void FillTables(Tables<Curve>& tables);

// PrepareKey takes the scalar, big-endian and as long as n. It returns false unless that is from 1
// to n - 1.
//
// Secret: the scalar and the image. Public: the result.
template <typename Curve>
[[nodiscard]] bool PrepareKey(std::span<const uint8_t> scalar, KeyImage& image);

}  // namespace gpussl::ec
