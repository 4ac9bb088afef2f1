// AES's S-box as a circuit, on 32 bytes at once. It has no table, so no address depends on a byte.
//
// The S-box is an inversion in GF(256) and an affine map. Written as a * Y + b * Y^16 over GF(16),
// a byte has the inverse (b * Y + a * Y^16) / (a * b + N * (a + b)^2), where Y + Y^16 = 1 and
// N = Y * Y^16. The changes of basis are derived below, at compile time.
#pragma once

#include <cstdint>

#include "cuda/simt/intrinsics.h"

namespace gpussl::bulk {

// Plane i holds bit i of each of 32 bytes.
struct alignas(16) Planes {
  uint32_t bit[8];
};

namespace tower {

// A Matrix over GF(2) has the image of bit i in byte i.
using Matrix = uint64_t;

// Of all choices, these give the sparsest matrices. kW is a root of w^4 + w + 1.
inline constexpr uint32_t kW = 0xe1;
inline constexpr uint32_t kY = 0x12;
inline constexpr uint32_t kAffineConstant = 0x63;

consteval uint32_t Times(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; b != 0; b >>= 1, a = a << 1 ^ (a >> 7) * 0x11b) product ^= (b & 1) * a;
  return product;
}

consteval uint32_t Image(Matrix matrix, uint32_t byte) {
  uint32_t image = 0;
  for (int i = 0; i < 8; ++i) image ^= (byte >> i & 1) * (matrix >> 8 * i & 0xff);
  return image;
}

consteval Matrix Inverse(Matrix matrix) {
  Matrix inverse = 0;
  for (uint32_t byte = 0; byte < 256; ++byte) {
    for (int i = 0; i < 8; ++i) {
      inverse |= Image(matrix, byte) == 1U << i ? Matrix{byte} << 8 * i : 0;
    }
  }
  return inverse;
}

// The low four bits are a and the high four are b, each in powers of kW.
consteval Matrix ToAes() {
  Matrix matrix = 0;
  uint32_t power = 1;
  for (int i = 0; i < 4; ++i, power = Times(power, kW)) {
    matrix |= Matrix{Times(power, kY)} << 8 * i | Matrix{Times(power, kY ^ 1)} << (8 * i + 32);
  }
  return matrix;
}

consteval Matrix ThenAffine(Matrix matrix) {
  Matrix result = 0;
  for (int i = 0; i < 8; ++i) {
    const uint32_t twice = Image(matrix, 1U << i) * 0x101;
    result |= Matrix{(twice ^ twice >> 7 ^ twice >> 6 ^ twice >> 5 ^ twice >> 4) & 0xff} << 8 * i;
  }
  return result;
}

// Maps a and b to N * (a + b)^2. An element c of GF(16) is c * Y + c * Y^16.
consteval Matrix ScaledSquare() {
  const Matrix from_aes = Inverse(ToAes());
  Matrix matrix = 0;
  uint32_t value = Times(kY, kY ^ 1);
  for (int i = 0; i < 4; ++i, value = Times(value, Times(kW, kW))) {
    matrix |= Matrix{Image(from_aes, value) & 15} << 8 * i;
  }
  return matrix << 32 | matrix;
}

inline constexpr Matrix kToAes = ToAes();
inline constexpr Matrix kFromAes = Inverse(kToAes);
inline constexpr Matrix kToSubstituted = ThenAffine(kToAes);
inline constexpr Matrix kFromSubstituted = Inverse(kToSubstituted);
inline constexpr Matrix kScaledSquare = ScaledSquare();
inline constexpr uint32_t kAffineConstantInTower = Image(kFromSubstituted, kAffineConstant);

template <Matrix kMatrix, uint32_t kConstant = 0>
GPUSSL_DEVICE Planes Map(const Planes& in) {
  Planes out;
  GPUSSL_UNROLL_ON_HOST_TOO
  for (int row = 0; row < 8; ++row) {
    out.bit[row] = 0U - (kConstant >> row & 1);
    GPUSSL_UNROLL_ON_HOST_TOO
    for (int i = 0; i < 8; ++i) {
      if ((kMatrix >> (8 * i + row) & 1) != 0) out.bit[row] ^= in.bit[i];
    }
  }
  return out;
}

// MultiplyAdd adds x * y to `sum` in GF(16). Each term is one three-input instruction on a GPU.
GPUSSL_DEVICE void MultiplyAdd(const uint32_t* x, const uint32_t* y, uint32_t* sum) {
  const uint32_t y03 = y[0] ^ y[3];
  const uint32_t y23 = y[2] ^ y[3];
  const uint32_t y12 = y[1] ^ y[2];
  sum[0] = sum[0] ^ (x[0] & y[0]) ^ (x[1] & y[3]) ^ (x[2] & y[2]) ^ (x[3] & y[1]);
  sum[1] = sum[1] ^ (x[0] & y[1]) ^ (x[1] & y03) ^ (x[2] & y23) ^ (x[3] & y12);
  sum[2] = sum[2] ^ (x[0] & y[2]) ^ (x[1] & y[1]) ^ (x[2] & y03) ^ (x[3] & y23);
  sum[3] = sum[3] ^ (x[0] & y[3]) ^ (x[1] & y[2]) ^ (x[2] & y[1]) ^ (x[3] & y03);
}

// Each bit of an inverse in GF(16) is a choice, by bit 3, between two functions of the others.
GPUSSL_DEVICE void InvertNibble(const uint32_t* x, uint32_t* inverse) {
  const uint32_t a = x[0];
  const uint32_t b = x[1];
  const uint32_t c = x[2];
  const auto choose = [d = x[3]](uint32_t clear, uint32_t change) { return clear ^ (d & change); };
  inverse[0] = choose(a ^ b ^ (c & ~(a | b)), ~(b & c));
  inverse[1] = choose((a & b) ^ (a & c) ^ (b & c), ~b | a);
  inverse[2] = choose(c ^ (a & (b ^ c)), ~a | c);
  inverse[3] = choose(b ^ c, ~(a ^ (b | c)));
}

GPUSSL_DEVICE Planes Invert(const Planes& x) {
  const uint32_t* const a = x.bit;
  const uint32_t* const b = x.bit + 4;
  Planes norm = Map<kScaledSquare>(x);
  MultiplyAdd(a, b, norm.bit);
  uint32_t reciprocal[4];
  InvertNibble(norm.bit, reciprocal);
  Planes inverse = {};
  MultiplyAdd(b, reciprocal, inverse.bit);
  MultiplyAdd(a, reciprocal, inverse.bit + 4);
  return inverse;
}

}  // namespace tower

GPUSSL_DEVICE Planes SubBytes(const Planes& x) {
  return tower::Map<tower::kToSubstituted, tower::kAffineConstant>(
      tower::Invert(tower::Map<tower::kFromAes>(x)));
}

GPUSSL_DEVICE Planes InverseSubBytes(const Planes& x) {
  return tower::Map<tower::kToAes>(
      tower::Invert(tower::Map<tower::kFromSubstituted, tower::kAffineConstantInTower>(x)));
}

}  // namespace gpussl::bulk
