#pragma once

#include <functional>

#include "core/timing.h"

// The little that needs CUDA's headers. A build without them has the same functions, and says what it lacks.
namespace vitbench::cuda {

// Throws where this build cannot capture.
void require_graphs();

// Records the kernels of one call on the current device, and returns what replays them.
std::function<void()> capture(Callable& subject);

// Keeps the current stream busy for at least that long. Returns whether this build can.
bool stall(double microseconds);

}  // namespace vitbench::cuda
