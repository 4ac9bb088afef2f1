// One EVP context that repeats an operation, and the times that it took.
#pragma once

#include <vector>

#include "benchmarks/rsa/load.h"

namespace gpussl::test {

class alignas(64) Caller {
 public:
  Caller(const Subject& subject, EVP_PKEY* key, Operation operation);

  // Call records the time since `start` if the operation ends between `from` and `until`.
  void Call(Time start, Time from, Time until);

  [[nodiscard]] bool LastWasRight() const;
  [[nodiscard]] Time last_end() const { return last_end_; }
  [[nodiscard]] const std::vector<Duration>& latencies() const { return latencies_; }

 private:
  [[nodiscard]] int SignWhole();

  const Context& context_;
  EVP_PKEY* const key_;
  const bool signs_;
  const PkeyCtxPtr own_, peer_;  // Null for a key that signs only whole messages.
  const MdCtxPtr whole_;
  const Bytes message_;
  Bytes input_, output_;
  size_t length_ = 0;
  bool failed_ = false;
  Time last_end_;
  std::vector<Duration> latencies_;
};

}  // namespace gpussl::test
