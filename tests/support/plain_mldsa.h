// ML-DSA as FIPS 204 writes it, with no care for time or secrets. It shares nothing with the
// kernels, and needs no ML-DSA of OpenSSL's.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tests/support/keys.h"

namespace gpussl::test {

Bytes Shake256(const Bytes& input, size_t size);

class PlainMldsa {
 public:
  static constexpr int64_t kQ = 8380417;

  struct Parameters {
    const char* name;
    int k, l, eta, tau, omega, gamma1, gamma2, digest_bytes;
  };
  static constexpr Parameters kSets[] = {{"mldsa44", 4, 4, 2, 39, 80, 1 << 17, (kQ - 1) / 88, 32},
                                         {"mldsa65", 6, 5, 4, 49, 55, 1 << 19, (kQ - 1) / 32, 48},
                                         {"mldsa87", 8, 7, 2, 60, 75, 1 << 19, (kQ - 1) / 32, 64}};

  // By how much each size exceeds the most that is accepted.
  struct Attempt {
    int64_t z, r0, ct0, hints;
  };
  struct Signed {
    Bytes signature;
    std::vector<Attempt> attempts;
  };
  struct Halves {
    int64_t high, low;
  };

  // This is algorithm 6.
  PlainMldsa(const Parameters& set, const Bytes& seed);

  [[nodiscard]] const Bytes& public_key() const { return public_key_; }
  [[nodiscard]] Bytes PrivateKey() const;
  // MuOf is for an empty context.
  [[nodiscard]] Bytes MuOf(const Bytes& message) const;
  // Sign is algorithm 7. SampleInBall takes its places from `first_place` on in the hash.
  [[nodiscard]] Signed Sign(const Bytes& mu, const Bytes& rnd = Bytes(32),
                            size_t first_place = 8) const;

  // These make keys that the standard would not. The first leaves all else in agreement.
  void SetSecret(int polynomial, int64_t coefficient);
  void AddToT0(int64_t constant) { t0_[0][0] += constant; }

  static Halves Decompose(int64_t r, int64_t gamma2);

 private:
  using Poly = std::array<int64_t, 256>;
  using Vector = std::vector<Poly>;

  [[nodiscard]] Vector TimesA(const Vector& v) const;
  void DerivePublicKey();

  const Parameters set_;
  Bytes rho_, k_, public_key_;
  std::vector<Vector> a_;  // Transformed.
  Vector s_;               // s1, and then s2.
  Vector t0_;
};

}  // namespace gpussl::test
