#include "cuda/ec/setup.h"

#include <algorithm>
#include <array>
#include <vector>

#include "cuda/base/wiped.h"
#include "cuda/ec/sha512.h"

namespace gpussl::ec {
namespace {

// Affine points, with coordinates times R. All are public.
template <typename Curve>
class Points {
 public:
  using Number = ec::Number<Curve>;
  using P = Modulo<Curve, kP>;

  struct Point {
    [[nodiscard]] uint32_t Word(int i) const {
      return (i < Curve::kWords ? x : y).word[i % Curve::kWords];
    }

    Number x, y;
  };

  // Doublings has 2^i * G for every i that a window covers.
  static std::vector<Point> Doublings() {
    // In Jacobi's coordinates, where x = X / Z^2 and y = Y / Z^3, they can share a division.
    Point p = {P::Multiply(Curve::kGx, P::Square()), P::Multiply(Curve::kGy, P::Square())};
    std::vector<Point> points = {p};
    std::vector<Number> z = {P::One()};
    for (int i = 0; i < 32 * Curve::kWords + ThroughputTable<Curve>::W::kBits; ++i) {
      const Number zz = P::Multiply(z[i], z[i]);
      const Number slope = Times(3, P::Multiply(P::Subtract(p.x, zz), P::Add(p.x, zz)));
      const Number yy = P::Multiply(p.y, p.y);
      const Number scaled = Times(4, P::Multiply(p.x, yy));
      z.push_back(Times(2, P::Multiply(p.y, z[i])));
      p.x = P::Subtract(P::Multiply(slope, slope), Times(2, scaled));
      p.y =
          P::Subtract(P::Multiply(slope, P::Subtract(scaled, p.x)), Times(8, P::Multiply(yy, yy)));
      points.push_back(p);
    }
    InvertAll(z);
    for (size_t i = 0; i < points.size(); ++i) {
      const Number zz = P::Multiply(z[i], z[i]);
      points[i] = {P::Multiply(points[i].x, zz), P::Multiply(points[i].y, P::Multiply(zz, z[i]))};
    }
    return points;
  }

  // Entries has entry e of window i at e * W::kCount + i. Entries 2^j to 2^(j + 1) - 1 are the
  // earlier ones plus 2^(j + 1) times the first. An odd multiple is never plus or minus an even one
  // this small, so no sum is a doubling or at infinity.
  template <typename W>
  static std::vector<Point> Entries(const std::vector<Point>& doublings) {
    std::vector<Point> entries;
    entries.reserve(W::kCount * W::kEntries);
    for (int i = 0; i < W::kCount; ++i) {
      entries.push_back(doublings[W::kBits * i]);
    }
    for (int bit = 1; bit < W::kBits; ++bit) {
      const auto step = [&](size_t at) { return doublings[W::kBits * (at % W::kCount) + bit]; };
      std::vector<Number> runs(entries.size());
      for (size_t at = 0; at < runs.size(); ++at) runs[at] = P::Subtract(step(at).x, entries[at].x);
      InvertAll(runs);
      for (size_t at = 0; at < runs.size(); ++at) {
        const Point p = entries[at];
        const Number slope = P::Multiply(P::Subtract(step(at).y, p.y), runs[at]);
        const Number x = P::Subtract(P::Subtract(P::Multiply(slope, slope), p.x), step(at).x);
        entries.push_back({x, P::Subtract(P::Multiply(slope, P::Subtract(p.x, x)), p.y)});
      }
    }
    return entries;
  }

  static Number Times(int count, const Number& x) {
    Number sum = {};
    for (int i = 0; i < count; ++i) sum = P::Add(sum, x);
    return sum;
  }

 private:
  // Invert raises to the power p - 2.
  static Number Invert(const Number& x) {
    const Number exponent = Subtraction(P::Value(), Number{{2}}).value;
    Number power = P::One();
    for (int bit = 32 * Curve::kWords - 1; bit >= 0; --bit) {
      power = P::Multiply(power, power);
      if ((exponent.word[bit / 32] >> bit % 32 & 1) != 0) power = P::Multiply(power, x);
    }
    return power;
  }

  static void InvertAll(std::vector<Number>& numbers) {
    std::vector<Number> before = {P::One()};
    before.reserve(numbers.size() + 1);
    for (const Number& x : numbers) before.push_back(P::Multiply(before.back(), x));
    Number inverse = Invert(before.back());
    for (size_t i = numbers.size(); i-- > 0;) {
      const Number x = numbers[i];
      numbers[i] = P::Multiply(inverse, before[i]);
      inverse = P::Multiply(inverse, x);
    }
  }
};

template <typename Curve>
void Fill(LatencyTable<Curve>& table, const auto& doublings) {
  using W = typename LatencyTable<Curve>::W;
  using P = Modulo<Curve, kP>;
  const auto entries = Points<Curve>::template Entries<W>(doublings);
  for (size_t at = 0; at < entries.size(); ++at) {
    const size_t entry = at / W::kCount;
    for (int word = 0; word < 2 * Curve::kWords; ++word) {
      const size_t place = entry % 2 * W::kPieceWords + word % W::kPieceWords;
      const size_t thread = 4 * (at % W::kCount) + word / W::kPieceWords;
      table.quads[entry / 2][place / 4][thread].word[place % 4] = entries[at].Word(word);
    }
  }
  const Number<Curve> three = Points<Curve>::Times(3, P::One());
  const Number<Curve> three_b = Points<Curve>::Times(3, kBTimesR<Curve>);
  const Number<Curve> minus_nine = P::Subtract({}, Points<Curve>::Times(3, three));
  std::ranges::copy(
      std::array{three, three_b, three_b, three, minus_nine, three, P::One(), Number<Curve>{}},
      table.factors);
}

template <typename Curve>
void Fill(ThroughputTable<Curve>& table, const auto& doublings) {
  using W = typename ThroughputTable<Curve>::W;
  constexpr int kPartEntries = ThroughputTable<Curve>::kPartEntries;
  const auto entries = Points<Curve>::template Entries<W>(doublings);
  for (size_t at = 0; at < entries.size(); ++at) {
    auto& tiles = table.tiles[at % W::kCount][at / W::kCount / kPartEntries];
    const size_t depth = at / W::kCount % kPartEntries;
    for (int byte = 0; byte < 8 * Curve::kWords; ++byte) {
      const int tile = byte / 2 % Curve::kWords;
      const int column = byte / 2 / Curve::kWords * 2 + byte % 2;
      simt::Quad& quad = tiles[tile][depth / 64][4 * column + depth % 16 / 4];
      reinterpret_cast<uint8_t*>(&quad.word[depth / 16 % 4])[depth % 4] =
          static_cast<uint8_t>(entries[at].Word(byte / 4) >> byte % 4 * 8);
    }
  }
}

}  // namespace

template <typename Curve>
void FillTables(Tables<Curve>& tables) {
  const auto doublings = Points<Curve>::Doublings();
  Fill(tables.latency, doublings);
  Fill(tables.throughput, doublings);
}

template <typename Curve>
bool PrepareKey(std::span<const uint8_t> scalar, KeyImage& image) {
  using N = Modulo<Curve, kN>;
  constexpr size_t kBytes = sizeof(Number<Curve>);
  if (scalar.size() != kBytes) return false;
  Wiped<Number<Curve>> d;
  Wiped<Sha512::Block> block;
  for (size_t i = 0; i < kBytes; ++i) {
    d.word[(kBytes - 1 - i) / 4] |= uint32_t{scalar[i]} << 8 * (3 - i % 4);
    block.word[i / 8] |= uint64_t{scalar[i]} << 8 * (7 - i % 8);
  }
  if (simt::Declassify(N::IsInRange(d)) == 0) return false;

  const Wiped<Sha512::State> hashed = Sha512::Compress(Sha512::kInitial, block);
  const Wiped<Number<Curve>> d_times_r = N::Multiply(d, N::Square());
  image = {};
  std::ranges::copy(hashed.word, image.hashed);
  std::ranges::copy(d_times_r.word, image.d_times_r);
  std::ranges::copy(d.word, image.d);
  return true;
}

template void FillTables(Tables<P256>&);
template void FillTables(Tables<P384>&);
template bool PrepareKey<P256>(std::span<const uint8_t>, KeyImage&);
template bool PrepareKey<P384>(std::span<const uint8_t>, KeyImage&);

}  // namespace gpussl::ec
