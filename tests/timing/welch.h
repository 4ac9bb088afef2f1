// A test of whether two classes of input take different times, in the manner of dudect.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>
#include <span>
#include <vector>

#include "batching/common/system/clock.h"

namespace gpussl::test {

struct Difference {
  double t = 0;      // Welch's statistic.
  double nanos = 0;  // Between the means.
};

// Compare calls `prepare` with a class drawn at random, and then times `run`. Rare long delays
// would hide a small difference, so it leaves out the slowest tenth, and the slowest half, and
// takes the larger result.
inline Difference Compare(int samples, const std::function<void(bool)>& prepare,
                          const std::function<void()>& run) {
  std::mt19937 random(std::random_device{}());
  std::vector<std::pair<double, bool>> times;
  times.reserve(samples);
  for (int i = -samples / 20; i < samples; ++i) {
    const bool second = random() % 2 != 0;
    prepare(second);
    const Time start = Clock::now();
    run();
    const Duration time = Clock::now() - start;
    if (i >= 0) times.emplace_back(static_cast<double>(time.count()), second);
  }
  // Equal times stay in their random order.
  std::ranges::stable_sort(times, {}, &std::pair<double, bool>::first);

  Difference largest;
  for (const size_t kept : {times.size() * 9 / 10, times.size() / 2}) {
    double count[2] = {};
    double mean[2] = {};
    double squares[2] = {};
    for (const auto& [time, second] : std::span(times).first(kept)) {
      const int c = second ? 1 : 0;
      const double step = time - mean[c];
      mean[c] += step / ++count[c];
      squares[c] += step * (time - mean[c]);
    }
    const double variance = squares[0] / count[0] / count[0] + squares[1] / count[1] / count[1];
    const double t = (mean[1] - mean[0]) / std::sqrt(variance);
    if (std::abs(t) > std::abs(largest.t)) largest = {t, mean[1] - mean[0]};
  }
  return largest;
}

}  // namespace gpussl::test
