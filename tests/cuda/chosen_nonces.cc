#include "tests/cuda/chosen_nonces.h"

#include "cuda/device/ecdsa_kernels.h"
#include "cuda/emulator/entries.h"

namespace gpussl::test {
namespace {

struct Digests {
  template <typename Curve>
  static ec::Number<Curve> Derive(const uint32_t* /*seed*/, int /*task*/,
                                  const ec::KeyImage& /*key*/, const ec::Number<Curve>& digest) {
    return digest;
  }
};

}  // namespace

EmulatedEntry WithDigestsAsNonces(int size, int plan) {
  return EmulatedEntriesOf(
      KernelList<SigningArguments, ec::LatencyKernel<ec::P256, Digests>,
                 ec::ThroughputKernel<ec::P256, Digests>, ec::LatencyKernel<ec::P384, Digests>,
                 ec::ThroughputKernel<ec::P384, Digests>>())[2 * size + plan];
}

}  // namespace gpussl::test
