// Closed-loop load on the EVP interface, measured by wall clock.
#pragma once

#include <span>
#include <vector>

#include "benchmarks/bench.h"
#include "tests/support/callers.h"
#include "tests/support/context.h"
#include "tests/support/keys.h"

namespace gpussl::test {

enum class Operation : uint8_t { kSign, kOaep, kPkcs1 };
inline constexpr Operation kOperations[] = {Operation::kSign, Operation::kOaep, Operation::kPkcs1};
const char* NameOf(Operation operation);

// One provider's copies of some keys. Caller i uses key i modulo their number.
struct Subject {
  Subject(const Context& where, std::span<const RawKey> raw_keys);

  const Context& context;
  std::vector<PkeyPtr> keys;
};

struct Measurement {
  double rate = 0;          // Operations a second.
  double median_ms = 0;     // From the EVP call to its return.
  double cpu_us = 0;        // The whole process's CPU time for each operation.
  double device_share = 0;  // Of the operations, by gpussl's counters.
};

// Measure throws if any operation fails or returns the wrong bytes. `in_turn` has the callers go
// through all the keys, and first uses each once.
Measurement Measure(const Subject& subject, Operation operation, Callers callers, Duration warm_up,
                    Duration window, bool in_turn = false);

}  // namespace gpussl::test
