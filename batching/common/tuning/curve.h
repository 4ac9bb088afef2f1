// Measured times against batch size, and the thresholds that follow from them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "batching/common/tuning/tuning.h"

namespace gpussl {

struct Point {
  uint32_t batch;
  double seconds;  // For the whole batch.

  [[nodiscard]] double rate() const { return batch / seconds; }
};

// By rising batch size.
using Curve = std::vector<Point>;

inline double PeakRate(const Curve& curve) {
  return curve.empty() ? 0 : std::ranges::max(curve, {}, &Point::rate).rate();
}

// SaturatingBatch is the first that reaches 90% of the peak.
inline uint32_t SaturatingBatch(const Curve& curve) {
  const double enough = 0.9 * PeakRate(curve);
  const auto found = std::ranges::find_if(curve, [&](Point p) { return p.rate() >= enough; });
  return found != curve.end() ? found->batch : 0;
}

// LowestBatch is one more than the last batch that `cpu_seconds` each would finish sooner, before
// the first that it would not.
inline uint32_t LowestBatch(const Curve& curve, double cpu_seconds) {
  uint32_t lost = 0;
  for (const Point point : curve) {
    if (point.seconds < cpu_seconds * point.batch) return lost + 1;
    lost = point.batch;
  }
  return kNeverWorthwhile;
}

// SecondsAt takes a curve to go on at its last rate.
inline double SecondsAt(const Curve& curve, uint32_t batch) {
  const auto found = std::ranges::lower_bound(curve, batch, {}, &Point::batch);
  return found != curve.end() ? found->seconds : batch / curve.back().rate();
}

// WinsFrom is one more than the last batch that `challenger` loses. Neither curve is empty.
inline uint32_t WinsFrom(const Curve& challenger, const Curve& holder) {
  uint32_t lost = 0;
  for (const Point point : challenger) {
    if (point.seconds >= SecondsAt(holder, point.batch)) lost = point.batch;
  }
  return lost == challenger.back().batch ? kNeverWorthwhile : lost + 1;
}

}  // namespace gpussl
