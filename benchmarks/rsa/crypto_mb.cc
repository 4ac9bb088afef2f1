#include "benchmarks/rsa/crypto_mb.h"

#include <dlfcn.h>

#include <array>
#include <atomic>

#include "benchmarks/bench.h"
#include "tests/support/callers.h"

namespace gpussl::test {
namespace {

constexpr size_t kLanes = 8;
using Numbers = const BIGNUM* const*;
using PrivateOperation = uint32_t(const uint8_t* const* from, uint8_t* const* to, Numbers p,
                                  Numbers q, Numbers dp, Numbers dq, Numbers q_inverse, int bits);

template <typename T>
std::array<T, kLanes> InEachLane(T value) {
  std::array<T, kLanes> lanes;
  lanes.fill(value);
  return lanes;
}

}  // namespace

std::optional<double> CryptoMbRate(const RawKey& key, int threads, Duration window) {
  static void* const library = dlopen("libcrypto_mb.so", RTLD_NOW);
  if (library == nullptr) return std::nullopt;
  const auto raise =
      reinterpret_cast<PrivateOperation*>(dlsym(library, "mbx_rsa_private_crt_ssl_mb8"));
  const KeyNumbers numbers = key.numbers();
  const Bytes input = key.RandomInput();
  const auto eight = [&](Bytes& output) {
    std::array<uint8_t*, kLanes> outputs;
    for (size_t i = 0; i < kLanes; ++i) outputs[i] = &output[i * input.size()];
    return raise(InEachLane(input.data()).data(), outputs.data(),
                 InEachLane(numbers.prime[0]).data(), InEachLane(numbers.prime[1]).data(),
                 InEachLane(numbers.exponent[0]).data(), InEachLane(numbers.exponent[1]).data(),
                 InEachLane(numbers.q_inverse).data(), BN_num_bits(numbers.n)) == 0;
  };
  std::vector<Bytes> outputs(threads, Bytes(kLanes * input.size()));
  if (raise == nullptr || !eight(outputs[0])) return std::nullopt;

  std::atomic<uint64_t> done = 0;
  const Time start = Clock::now();
  RunCallers({threads}, [&](int i) {
    done += eight(outputs[i]) ? kLanes : 0;
    return Clock::now() < start + window;
  });
  const double rate = static_cast<double>(done) / SecondsSince(start);
  outputs[0].resize(input.size());
  Require(key.RaiseToE(outputs[0]) == input, "checking crypto_mb's result");
  return rate;
}

}  // namespace gpussl::test
