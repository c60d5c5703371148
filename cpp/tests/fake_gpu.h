#pragma once

#include <algorithm>

#include "core/timing.h"

// A device that works while the host goes on, and the clock that both run on.
struct FakeGpu final : vitbench::Device, vitbench::Clock {
  double host_us = 0;
  double busy_until_us = 0;

  void enqueue(double enqueue_us, double work_us) {
    host_us += enqueue_us;
    busy_until_us = std::max(busy_until_us, host_us) + work_us;
  }
  void synchronize() override { host_us = std::max(host_us, busy_until_us); }
  double now_us() override { return host_us; }
};
