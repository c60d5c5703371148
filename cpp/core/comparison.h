#pragma once

#include "core/answers.h"
#include "core/probes.h"
#include "core/subject.h"

namespace vitbench {

// Each output's dtype, shape and distance from the truth of one probe.
Json describe(const std::vector<Output>& outputs, const Probes& probes, std::size_t probe);

// The same of the answer that eager gave when the reference was made.
Json describe_eager(const Probes& probes, std::size_t probe);

}  // namespace vitbench
