#pragma once

#include <iosfwd>

#include "core/device.h"
#include "core/job.h"
#include "core/probes.h"
#include "core/subject.h"

namespace vitbench {

// Calls one loaded subject from `job.callers` threads at once, for a stretch at each line of `control`.
// Between two stretches no call is under way, and the memory is read. Throws what a call throws.
void serve(const Job& job, const Probes& probes, Subject& subject, TorchDevice& device, std::ostream& answers,
           std::istream* control);

}  // namespace vitbench
