#include "core/timing.h"

#include <algorithm>
#include <chrono>
#include <limits>

namespace vitbench {
namespace {

constexpr double kSettledRatio = 0.95;

double median(std::vector<double> values) {
  const auto middle = values.begin() + values.size() / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

}  // namespace

double SteadyClock::now_us() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::micro>(now).count();
}

double Timer::sample() {
  const double start = clock_.now_us();
  subject_.call();
  device_.synchronize();
  return clock_.now_us() - start;
}

std::vector<double> Timer::take(const Turn& turn) {
  device_.synchronize();
  for (std::size_t i = 0; i < turn.dropped_calls; ++i) sample();
  std::vector<double> wall_us;
  for (double spent_us = 0; wall_us.size() < turn.least_calls || spent_us < turn.least_us;) {
    spent_us += wall_us.emplace_back(sample());
  }
  return wall_us;
}

std::size_t Timer::warm_up(const WarmUpLimits& limits) {
  const Turn window{0, std::max<std::size_t>(1, limits.least_calls / 3), limits.least_us / 3};
  const double start = clock_.now_us();
  std::size_t calls = 0;
  for (double previous_us = std::numeric_limits<double>::infinity();;) {
    const auto wall_us = take(window);
    calls += wall_us.size();
    const double latest_us = median(wall_us), spent_us = clock_.now_us() - start;
    const bool long_enough = calls >= limits.least_calls && spent_us >= limits.least_us;
    const bool settled = latest_us >= kSettledRatio * previous_us;
    if (long_enough && (settled || spent_us >= limits.most_us)) return calls;
    previous_us = latest_us;
  }
}

}  // namespace vitbench
