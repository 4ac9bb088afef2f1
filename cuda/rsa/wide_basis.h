// The constants of the wide plan, as wide_power.h defines them. Nothing here is secret.
#pragma once

#include "cuda/rsa/layout.h"
#include "cuda/rsa/word_field.h"

namespace gpussl::rsa {

// FillWideTables takes the whole of multiplier.h's bases, and tables whose `by_residue` is filled.
void FillWideTables(int size, Primes whole_a, Primes whole_b, Tables& tables);

}  // namespace gpussl::rsa
