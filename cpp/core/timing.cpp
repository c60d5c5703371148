#include "core/timing.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <limits>

namespace vitbench {
namespace {

constexpr double kSettledRatio = 0.95;
constexpr double kSteadyRatio = 1.2;
constexpr double kStallRatio = 10;
constexpr std::size_t kSteadyCalls = 5;

double median(std::span<const double> given) {
  std::vector<double> values(given.begin(), given.end());
  const auto middle = values.begin() + values.size() / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

}  // namespace

SteadyClock::SteadyClock()
    : scheduler_statistics_(open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC)) {}

SteadyClock::~SteadyClock() { close(scheduler_statistics_); }

double SteadyClock::waited_us() {
  char line[96] = {};
  unsigned long long waited_ns = 0;
  if (pread(scheduler_statistics_, line, sizeof line - 1, 0) > 0) std::sscanf(line, "%*u %llu", &waited_ns);
  return waited_ns / 1000.0;
}

double SteadyClock::now_us() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::micro>(now).count();
}

Sample Timer::sample() {
  const double waited_before = clock_.waited_us();
  const double start = clock_.now_us();
  subject_.call();
  const double enqueued = clock_.now_us();
  device_.synchronize();
  const double finished = clock_.now_us();
  const double waited_us = clock_.waited_us() - waited_before, wall_us = finished - start;
  subject_.after_call();
  // A wait that is longer than the call fell just outside it.
  return {enqueued - start, wall_us, waited_us < wall_us ? wall_us - waited_us : wall_us};
}

std::vector<Sample> Timer::take(const Turn& turn) {
  device_.synchronize();
  for (std::size_t i = 0; i < turn.dropped_calls; ++i) sample();
  std::vector<Sample> samples;
  for (double spent_us = 0; samples.size() < turn.least_calls || spent_us < turn.least_us;) {
    spent_us += samples.emplace_back(sample()).running_us;
  }
  return samples;
}

std::vector<double> Timer::device_times_us(const Turn& turn) {
  const double head_start_us = 2 * median(times_of(take(turn), &Sample::enqueue_us));
  std::vector<double> device_us;
  for (std::size_t i = 0; i < turn.least_calls; ++i) {
    if (const auto taken_us = device_.time_us(subject_, head_start_us)) {
      device_us.push_back(*taken_us);
      subject_.after_call();
    }
  }
  return device_us;
}

std::vector<double> Timer::warm_up(const WarmUpLimits& limits, std::span<const double> earlier_us) {
  const Turn window{0, std::max<std::size_t>(1, limits.least_calls / 3), limits.least_us / 3};
  const std::size_t counted = earlier_us.empty() ? 0 : earlier_us.size() - 1;
  const double start = clock_.now_us() - (counted ? counted * std::ranges::min(earlier_us) : 0);
  std::vector<double> all_us;
  for (double previous_us = counted ? earlier_us.back() : std::numeric_limits<double>::infinity();;) {
    const auto wall_us = times_of(take(window), &Sample::running_us);
    all_us.insert(all_us.end(), wall_us.begin(), wall_us.end());
    const double latest_us = median(wall_us), spent_us = clock_.now_us() - start;
    const bool long_enough = counted + all_us.size() >= limits.least_calls && spent_us >= limits.least_us;
    const bool settled = latest_us >= kSettledRatio * previous_us;
    if (long_enough && (settled || spent_us >= limits.most_us)) return all_us;
    previous_us = latest_us;
  }
}

std::vector<double> times_of(std::span<const Sample> samples, double Sample::* time_us) {
  std::vector<double> values;
  for (const auto& sample : samples) values.push_back(sample.*time_us);
  return values;
}

std::size_t calls_until_steady(std::span<const double> wall_us) {
  const double most_us = kSteadyRatio * median(wall_us.last((wall_us.size() + 2) / 3));
  std::size_t calls = 0;
  for (; calls < wall_us.size(); ++calls) {
    const auto next = wall_us.subspan(calls, std::min(kSteadyCalls, wall_us.size() - calls));
    if (next[0] <= most_us && median(next) <= most_us && std::ranges::max(next) <= kStallRatio * most_us)
      break;
  }
  return calls;
}

}  // namespace vitbench
