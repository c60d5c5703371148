#pragma once

#include "core/answers.h"
#include "core/job.h"
#include "core/probes.h"
#include "core/subject.h"

namespace vitbench {

// A file may return a dict in another order than eager does.
std::vector<Output> in_order(const std::vector<Output>& outputs, const std::vector<std::string>& names);

// Complex values count as pairs of reals.
at::Tensor as_reals(const at::Tensor& value);

// Each output's dtype, shape and distance from the truth of one probe.
Json describe(const std::vector<Output>& outputs, const Probes& probes, std::size_t probe);

// Saves an answer that lies beyond the job's `keeps_beyond` under a provisional noise, so that it can be
// measured again. `described` is from `describe`. Returns the path, to which each output adds its index, or
// null.
Json keep_if_provisional(const std::vector<Output>& outputs, const Json& described, const Job& job,
                         std::size_t number);

}  // namespace vitbench
