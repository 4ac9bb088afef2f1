// Kernels that the check of the machine code must refuse, and some that it must pass.
#include "cuda/ec/windows.h"
#include "cuda/mldsa/attempt.h"
#include "cuda/simt/exchange.h"
#include "cuda/simt/intrinsics.h"

extern "C" {

__global__ void Clean(const uint32_t* count, uint32_t* secrets) {
  for (uint32_t i = gpussl::simt::LoadPublic(*count); i != 0; --i) secrets[i] *= secrets[i - 1];
}

__global__ void CleanOnceRevealed(const uint32_t* table, uint32_t* secrets) {
  secrets[0] = table[gpussl::simt::Reveal(secrets[threadIdx.x] >> 28)];
}

// Reveal gives a public copy, and what it was given stays secret.
__global__ void LeakBesideReveal(const uint32_t* table, uint32_t* secrets) {
  const uint32_t secret = secrets[threadIdx.x];
  secrets[0] = table[gpussl::simt::Reveal(secret & 1)] + table[secret >> 28];
}

__global__ void LeakByDivision(uint32_t* secrets) { secrets[0] = threadIdx.x / secrets[1]; }

// Each lane would show whether its own coefficients of z and r0 are in bounds.
__global__ void LeakByRejection(gpussl::mldsa::KeyImage<gpussl::mldsa::Set<1>>* key) {
  using namespace gpussl::mldsa;
  __shared__ Exchange exchange;
  gpussl::simt::GpuGroup group;
  const Ring ring(group, exchange, kTwiddles);
  const Signer signer(ring, *key, Fault::kNone);
  const Poly y = ring.Load(key->t0[0]);
  if (signer.TooLarge(y, y, signer.Product(0, y))) key->seed[0] = 0;
}

// The secret passes through a subroutine's shuffles.
__global__ void LeakByHash(const uint32_t* table, uint32_t* secrets) {
  gpussl::simt::GpuGroup group;
  secrets[0] = table[gpussl::mldsa::PermuteAcross(group, secrets[threadIdx.x]) % 16];
}

__global__ void LeakByTable(const uint32_t* table, uint32_t* secrets) {
  secrets[0] = table[secrets[threadIdx.x] * 3 >> 28];
}

__global__ void LeakByLoop(uint32_t* secrets) {
  uint32_t x = secrets[0];
  GPUSSL_NO_UNROLL
  for (uint32_t bits = secrets[1]; bits != 0; bits >>= 1) x = x * x + 1;
  secrets[0] = x;
}

__global__ void LeakByCondition(uint32_t* secrets) {
  if ((__shfl_sync(~0U, secrets[threadIdx.x], 3) & 1) != 0) secrets[64] = 1;
}

__global__ void LeakByLane(uint32_t* secrets) {
  secrets[0] = __shfl_sync(~0U, threadIdx.x, static_cast<int>(secrets[1]));
}

// The secret is only in the high half of a product.
__global__ void LeakByWideResult(const uint32_t* table, uint32_t* secrets) {
  const uint64_t sum = gpussl::simt::Mad(threadIdx.x, 77777, uint64_t{secrets[1]} << 32);
  secrets[0] = table[sum >> 32];
}

__global__ void LeakByTensorCore(uint32_t* secrets) {
  gpussl::simt::SumFragment sum = {};
  gpussl::simt::GpuGroup().Mma(sum, {{1, 2, 3, secrets[1]}}, {{threadIdx.x, 5}});
  secrets[sum.word[3]] = 0;
}

// A digit of the nonce picks its term, as a plain table would have it.
__global__ void LeakByWindow(const uint32_t* table, gpussl::ec::Slot<8>* scalar) {
  using namespace gpussl::ec;
  using W = Windows<P256, 8>;
  W::Recode(Modulo<P256, kN>::Trim(scalar[0].Get()), scalar[1]);
  scalar[0].word[0] = table[W::DigitOf(scalar[1], threadIdx.x).entry];
}

// The secret comes back from a subroutine, which is clean itself.
__global__ void LeakByProduct(const uint32_t* table, gpussl::ec::Slot<8>* secret) {
  using namespace gpussl::ec;
  using P = Modulo<P256, kP>;
  const uint32_t open = P::Multiply({{threadIdx.x}}, P::Square()).word[0];
  secret->word[0] = table[open + P::Multiply(secret->Get(), P::Square()).word[3] % 16];
}

// One instruction loads four registers, and only the last is used.
__global__ void LeakByMatrixLoad(uint32_t* secrets) {
  extern __shared__ uint32_t shared[];
  gpussl::simt::RightFragment right[2];
  gpussl::simt::LoadColumns<4>(right, gpussl::simt::AddressInShared(shared),
                               static_cast<int>(threadIdx.x));
  secrets[right[1].word[1]] = 0;
}

__global__ void LeakByStack(uint32_t* secrets) {
  volatile uint32_t kept[4];
  kept[2] = secrets[1];
  secrets[kept[2]] = 0;
}
}
