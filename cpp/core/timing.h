#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

namespace vitbench {

class Callable {
 public:
  virtual ~Callable() = default;
  virtual void call() = 0;
  // Follows each call that a timer makes, outside the timed span.
  virtual void after_call() {}
};

class Device {
 public:
  virtual ~Device() = default;
  // Returns once the device has finished all the work that it was given.
  virtual void synchronize() = 0;
  // The device's own time for one call, which it begins `head_start_us` late so as not to wait for the host.
  // Empty where the host is the device.
  virtual std::optional<double> time_us(Callable& subject, double head_start_us) = 0;
};

class Clock {
 public:
  virtual ~Clock() = default;
  virtual double now_us() = 0;
  // How long this thread has been ready to run while other work had its core.
  virtual double waited_us() { return 0; }
};

class SteadyClock final : public Clock {
 public:
  SteadyClock();
  SteadyClock(const SteadyClock&) = delete;
  ~SteadyClock() override;
  double now_us() override;
  double waited_us() override;  // It is 0 where the kernel does not say.

 private:
  const int scheduler_statistics_;
};

struct Turn {
  std::size_t dropped_calls = 1;  // They refill the caches that the previous launch's turn emptied.
  std::size_t least_calls = 2;
  double least_us = 10'000;
};

struct WarmUpLimits {
  // A just-in-time compiler optimises over its first calls, and can sit on a slow plateau that looks settled.
  std::size_t least_calls = 3;
  double least_us = 300'000;
  double most_us = 3'000'000;
};

struct Sample {
  double enqueue_us;  // Until the call has returned.
  double wall_us;     // Until the device has finished it.
  double running_us;  // The same, without the time that the thread waited for a core.
};

class Timer {
 public:
  Timer(Callable& subject, Device& device, Clock& clock)
      : subject_(subject), device_(device), clock_(clock) {}

  Sample sample();
  std::vector<Sample> take(const Turn& turn);
  // Calls of their own, because the device's events would lengthen a sample.
  std::vector<double> device_times_us(const Turn& turn);
  // Calls until the latency has stopped falling, within the limits. Returns each call's running time.
  // Calls that came `earlier` count towards the least, at the pace of the fastest and without the first.
  std::vector<double> warm_up(const WarmUpLimits& limits, std::span<const double> earlier_us = {});

 private:
  Callable& subject_;
  Device& device_;
  Clock& clock_;
};

std::vector<double> times_of(std::span<const Sample> samples, double Sample::* time_us);

// How many calls came before the first that, with its next few, was as fast as those at the end.
std::size_t calls_until_steady(std::span<const double> wall_us);

}  // namespace vitbench
