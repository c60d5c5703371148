#pragma once

#include <cstddef>
#include <vector>

namespace vitbench {

class Callable {
 public:
  virtual ~Callable() = default;
  virtual void call() = 0;
};

class Device {
 public:
  virtual ~Device() = default;
  // Returns once the device has finished all the work that it was given.
  virtual void synchronize() = 0;
};

class Clock {
 public:
  virtual ~Clock() = default;
  virtual double now_us() = 0;
};

class SteadyClock final : public Clock {
 public:
  double now_us() override;
};

struct Turn {
  std::size_t dropped_calls = 1;  // They refill the caches that the previous launch's turn emptied.
  std::size_t least_calls = 2;
  double least_us = 10'000;
};

struct WarmUpLimits {
  // TorchScript optimises over its first calls, and can sit on a slow plateau that looks settled.
  std::size_t least_calls = 3;
  double least_us = 300'000;
  double most_us = 3'000'000;
};

class Timer {
 public:
  Timer(Callable& subject, Device& device, Clock& clock)
      : subject_(subject), device_(device), clock_(clock) {}

  // The wall time of one call in microseconds, until the device has finished it.
  double sample();
  std::vector<double> take(const Turn& turn);
  // Calls until the latency has stopped falling, within the limits. Returns the number of calls.
  std::size_t warm_up(const WarmUpLimits& limits);

 private:
  Callable& subject_;
  Device& device_;
  Clock& clock_;
};

}  // namespace vitbench
