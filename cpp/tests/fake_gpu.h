#pragma once

#include <algorithm>

#include "core/timing.h"

// A device that works while the host goes on, and the clock that both run on.
struct FakeGpu final : vitbench::Device, vitbench::Clock {
  double host_us = 0;
  double busy_until_us = 0;
  double without_a_core_us = 0;

  void enqueue(double enqueue_us, double work_us) {
    host_us += enqueue_us;
    busy_until_us = std::max(busy_until_us, host_us) + work_us;
  }
  void synchronize() override { host_us = std::max(host_us, busy_until_us); }
  // As between two events: the first is passed once the head start is over.
  std::optional<double> time_us(vitbench::Callable& subject, double head_start_us) override {
    enqueue(0, head_start_us);
    const double start_us = busy_until_us;
    subject.call();
    synchronize();
    return busy_until_us - start_us;
  }
  double now_us() override { return host_us; }
  double waited_us() override { return without_a_core_us; }
};
