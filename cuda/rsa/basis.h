// The primes of one kernel size, and every constant that follows from them. Nothing here is secret.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "cuda/rsa/layout.h"
#include "cuda/rsa/residue.h"

namespace gpussl::rsa {

// What key set-up needs for one prime of either base. Set-up holds x as x * 2^32, and a Montgomery
// product with one of the `to_` factors gives the word that the kernels expect.
struct SetupFactors {
  Prime prime;
  uint32_t digit_weights[kMaxPrimeLimbs];  // Of each 64-bit digit of a modulus, times 2^160.
  uint32_t one;                            // 2^32.
  uint32_t to_residue;
  uint32_t to_montgomery;  // Base A: from 1 / own. Base B: from own.
  uint32_t to_crt_weight;
};

// The same for one prime m of the latency plan's base.
struct LatencyFactors {
  Prime prime;
  int slot;
  uint64_t inverse;  // Of m, modulo 2^64.
  uint32_t one;
  // Gives set-up's form of a prime-sized number whose 64-bit digits were absorbed modulo m^2, and
  // then reduced once modulo m.
  uint32_t to_form;
  uint32_t to_own;
  uint32_t to_diagonal;
  uint32_t to_crt_factor;
};

struct Basis {
  std::vector<SetupFactors> factors;  // Base A, then base B.
  std::vector<uint32_t> a_limbs;      // The product of base A.
  std::vector<LatencyFactors> latency_factors;
  std::vector<uint32_t> m_limbs;  // The product of the latency plan's base.
  std::unique_ptr<Tables> tables;
};

// BasisFor computes a size's basis on first use, and keeps it for the life of the process.
const Basis& BasisFor(int size);

}  // namespace gpussl::rsa
