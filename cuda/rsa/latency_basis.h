// The constants of the latency plan, as chain.h defines them. Nothing here is secret.
#pragma once

#include "cuda/rsa/basis.h"

namespace gpussl::rsa {

// FillLatencyBasis chooses the primes of the plan's base. It sets the basis's `latency_factors` and
// `m_limbs`, and its tables' `latency`.
void FillLatencyBasis(int size, Basis& basis);

}  // namespace gpussl::rsa
