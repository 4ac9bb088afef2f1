#include "tests/support/plain_mldsa.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace gpussl::test {
namespace {

using Poly = std::array<int64_t, 256>;
constexpr int64_t kQ = PlainMldsa::kQ;

Bytes Shake(const EVP_MD* hash, const Bytes& input, size_t size) {
  const MdCtxPtr context(EVP_MD_CTX_new());
  Bytes output(size);
  Require(EVP_DigestInit_ex(context.get(), hash, nullptr) == 1 &&
              EVP_DigestUpdate(context.get(), input.data(), input.size()) == 1 &&
              EVP_DigestFinalXOF(context.get(), output.data(), size) == 1,
          "hashing");
  return output;
}

Bytes operator+(Bytes first, const Bytes& second) {
  for (const uint8_t byte : second) first.push_back(byte);
  return first;
}

Bytes TwoBytes(int number) {
  return {static_cast<uint8_t>(number), static_cast<uint8_t>(number >> 8)};
}

int BitsOf(int64_t most) { return static_cast<int>(std::bit_width(static_cast<uint64_t>(most))); }

int64_t Field(const Bytes& bytes, int index, int bits) {
  int64_t field = 0;
  for (int i = 0, at = index * bits; i < bits; ++i, ++at) {
    field |= (bytes.at(at / 8) >> at % 8 & 1) << i;
  }
  return field;
}

// Packed holds from + sign * p.
Bytes Packed(const Poly& p, int bits, int64_t from = 0, int sign = 1) {
  Bytes bytes(32 * bits);
  for (int at = 0; at < 256 * bits; ++at) {
    bytes[at / 8] |= ((from + sign * p[at / bits]) >> at % bits & 1) << at % 8;
  }
  return bytes;
}

int64_t Residue(int64_t x) { return (x % kQ + kQ) % kQ; }
int64_t Centred(int64_t x, int64_t modulus) {
  return x % modulus > modulus / 2 ? x % modulus - modulus : x % modulus;
}

const Poly kZetas = [] {
  Poly zetas = {};
  for (int64_t exponent = 0, power = 1; exponent < 256; ++exponent, power = power * 1753 % kQ) {
    int reversed = 0;
    for (int bit = 0; bit < 8; ++bit)
      reversed = 2 * reversed + static_cast<int>(exponent >> bit & 1);
    zetas[reversed] = power;
  }
  return zetas;
}();

Poly Ntt(Poly w) {
  for (int length = 128, m = 1; length >= 1; length /= 2) {
    for (int start = 0; start < 256; start += 2 * length, ++m) {
      for (int j = start; j < start + length; ++j) {
        const int64_t t = kZetas[m] * w[j + length] % kQ;
        w[j + length] = w[j] - t;
        w[j] += t;
      }
    }
  }
  return w;
}

Poly InverseNtt(Poly w) {
  for (int length = 1, m = 255; length < 256; length *= 2) {
    for (int start = 0; start < 256; start += 2 * length, --m) {
      for (int j = start; j < start + length; ++j) {
        const int64_t t = w[j];
        w[j] = t + w[j + length];
        w[j + length] = kZetas[m] * (w[j + length] - t) % kQ;
      }
    }
  }
  for (int64_t& x : w) x = Residue(x * 8347681);
  return w;
}

// Times multiplies as one does on paper, since `c` is sparse.
Poly Times(const Poly& c, const Poly& p) {
  Poly product = {};
  for (int i = 0; i < 256; ++i) {
    if (c[i] == 0) continue;
    for (int j = 0; j < 256 - i; ++j) product[i + j] += c[i] * p[j];
    for (int j = 256 - i; j < 256; ++j) product[i + j - 256] -= c[i] * p[j];
  }
  return product;
}

Poly RejNttPoly(const Bytes& seed) {
  const Bytes stream = Shake(EVP_shake128(), seed, 900);
  Poly a;
  for (int i = 0, j = 0; j < 256; ++i) {
    const int64_t draw = Field(stream, i, 24) % (1 << 23);
    if (draw < kQ) a[j++] = draw;
  }
  return a;
}

Poly RejBoundedPoly(const Bytes& seed, int eta) {
  const Bytes stream = Shake256(seed, 500);
  Poly s;
  for (int i = 0, j = 0; j < 256; ++i) {
    const int64_t draw = Field(stream, i, 4);
    if (draw < (eta == 2 ? 15 : 9)) s[j++] = eta - draw % (2 * eta + 1);
  }
  return s;
}

Poly SampleInBall(const Bytes& digest, int tau, size_t at) {
  const Bytes stream = Shake256(digest, at + 250);
  Poly c = {};
  for (int i = 256 - tau; i < 256; ++i) {
    while (stream.at(at) > i) ++at;
    const int j = stream[at++];
    c[i] = c[j];
    c[j] = 1 - 2 * Field(stream, i + tau - 256, 1);
  }
  return c;
}

}  // namespace

Bytes Shake256(const Bytes& input, size_t size) { return Shake(EVP_shake256(), input, size); }

PlainMldsa::PlainMldsa(const Parameters& set, const Bytes& seed) : set_(set), a_(set.k) {
  const Bytes seeds = Shake256(seed + TwoBytes(set.k + 256 * set.l), 128);
  rho_.assign(seeds.begin(), seeds.begin() + 32);
  k_.assign(seeds.begin() + 96, seeds.end());
  for (int i = 0; i < set.k; ++i) {
    for (int j = 0; j < set.l; ++j) a_[i].push_back(RejNttPoly(rho_ + TwoBytes(j + 256 * i)));
  }
  for (int i = 0; i < set.l + set.k; ++i) {
    s_.push_back(RejBoundedPoly(Bytes(&seeds[32], &seeds[96]) + TwoBytes(i), set.eta));
  }
  DerivePublicKey();
}

void PlainMldsa::SetSecret(int polynomial, int64_t coefficient) {
  s_.at(polynomial).fill(coefficient);
  DerivePublicKey();
}

void PlainMldsa::DerivePublicKey() {
  t0_ = TimesA(s_);
  public_key_ = rho_;
  for (int i = 0; i < set_.k; ++i) {
    Poly t1;
    for (int j = 0; j < 256; ++j) {
      const int64_t t = Residue(t0_[i][j] + s_[set_.l + i][j]);
      t0_[i][j] = Centred(t, 1 << 13);
      t1[j] = (t - t0_[i][j]) >> 13;
    }
    public_key_ = public_key_ + Packed(t1, 10);
  }
}

PlainMldsa::Vector PlainMldsa::TimesA(const Vector& v) const {
  Vector sums(set_.k);
  for (int j = 0; j < set_.l; ++j) {
    const Poly column = Ntt(v[j]);
    for (int i = 0; i < 256 * set_.k; ++i) {
      sums[i / 256][i % 256] += a_[i / 256][j][i % 256] * column[i % 256] % kQ;
    }
  }
  for (Poly& sum : sums) sum = InverseNtt(sum);
  return sums;
}

Bytes PlainMldsa::PrivateKey() const {
  Bytes key = rho_ + k_ + Shake256(public_key_, 64);
  for (const Poly& s : s_) key = key + Packed(s, BitsOf(2 * set_.eta), set_.eta, -1);
  for (const Poly& t0 : t0_) key = key + Packed(t0, 13, 1 << 12, -1);
  return key;
}

Bytes PlainMldsa::MuOf(const Bytes& message) const {
  return Shake256(Shake256(public_key_, 64) + Bytes(2) + message, 64);
}

PlainMldsa::Halves PlainMldsa::Decompose(int64_t r, int64_t gamma2) {
  r = Residue(r);
  const int64_t low = Centred(r, 2 * gamma2);
  return r - low == kQ - 1 ? Halves{0, low - 1} : Halves{(r - low) / (2 * gamma2), low};
}

PlainMldsa::Signed PlainMldsa::Sign(const Bytes& mu, const Bytes& rnd, size_t first_place) const {
  const auto& [name, k, l, eta, tau, omega, gamma1, gamma2, digest_bytes] = set_;
  const Bytes seed = Shake256(k_ + rnd + mu, 64);
  Signed result;
  for (int kappa = 0;; kappa += l) {
    Vector z(l);
    for (int i = 0; i < l; ++i) {
      const Bytes mask = Shake256(seed + TwoBytes(kappa + i), 32 * BitsOf(gamma1));
      for (int j = 0; j < 256; ++j) z[i][j] = gamma1 - Field(mask, j, BitsOf(gamma1));
    }
    const Vector w = TimesA(z);
    Bytes text = mu;
    for (Poly w1 : w) {
      for (int64_t& x : w1) x = Decompose(x, gamma2).high;
      text = text + Packed(w1, BitsOf((kQ - 1) / (2 * gamma2) - 1));
    }
    const Bytes digest = Shake256(text, digest_bytes);
    const Poly c = SampleInBall(digest, tau, first_place);

    Attempt excess = {-kQ, -kQ, -kQ, -omega};
    for (int i = 0; i < l; ++i) {
      const Poly cs1 = Times(c, s_[i]);
      for (int j = 0; j < 256; ++j) {
        z[i][j] += cs1[j];
        excess.z = std::max(excess.z, std::abs(z[i][j]) - (gamma1 - tau * eta - 1));
      }
    }
    Bytes places;
    Bytes ends;
    for (int i = 0; i < k; ++i) {
      const Poly cs2 = Times(c, s_[l + i]);
      const Poly ct0 = Times(c, t0_[i]);
      for (int j = 0; j < 256; ++j) {
        const Halves r = Decompose(w[i][j] - cs2[j], gamma2);
        excess.r0 = std::max(excess.r0, std::abs(r.low) - (gamma2 - tau * eta - 1));
        excess.ct0 = std::max(excess.ct0, std::abs(ct0[j]) - (gamma2 - 1));
        if (Decompose(w[i][j] - cs2[j] + ct0[j], gamma2).high != r.high) places.push_back(j);
      }
      ends.push_back(places.size());
    }
    excess.hints += std::ssize(places);
    result.attempts.push_back(excess);
    if (std::max({excess.z, excess.r0, excess.ct0, excess.hints}) > 0) continue;

    result.signature = digest;
    for (const Poly& p : z) {
      result.signature = result.signature + Packed(p, BitsOf(gamma1), gamma1, -1);
    }
    places.resize(omega);
    result.signature = result.signature + places + ends;
    return result;
  }
}

}  // namespace gpussl::test
