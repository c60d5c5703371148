// What operators.cpp needs of the runtime.
#pragma once

#include <functional>

namespace simulated {

bool is_capturing();
void add_to_graph(std::function<void()> work);
// The host waits for the device. A capture forbids that, and is ruined by it: then this is false.
bool wait_for_device();

}  // namespace simulated

// As when a kernel's assertion fails: every later wait in this process fails.
extern "C" void simulate_device_assert();
