// The primes of the wide plan and its constants, as wide_step.h defines them. Nothing here is
// secret.
#pragma once

#include <cstdint>
#include <vector>

#include "cuda/rsa/wide_layout.h"

namespace gpussl::rsa {

// What key set-up needs for one prime of either base. Set-up holds x as its form, x * 2^32, and
// each factor is for a Montgomery product.
struct WideFactors {
  Prime prime;
  uint32_t one;        // The form of 1.
  uint32_t to_form;    // From PrimeLimbs absorbed limbs.
  uint32_t to_word;    // From a form.
  uint32_t to_factor;  // The same, times 2^kWideFactorBits.
};

struct WideBasis {
  // The places of base A, and then those of base B. The first has no prime, and holds zeros.
  std::vector<WideFactors> factors;
  uint32_t to_over_own;           // Turns the form of 1 / p into WideHalf::over_own.
  std::vector<uint32_t> a_limbs;  // The product of base A.
  WideTables tables;
};

// WideBasisFor computes a size's basis on first use, and keeps it for the life of the process.
const WideBasis& WideBasisFor(int size);

}  // namespace gpussl::rsa
