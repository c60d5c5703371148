#pragma once

#include <memory>

#include "core/job.h"
#include "core/subject.h"

namespace vitbench {

// Shows only the job's `kept_outputs` of an answer that has `all_outputs`. Any other answer is left as it is.
std::unique_ptr<Subject> with_kept_outputs(std::unique_ptr<Subject> subject, const Job& job);

}  // namespace vitbench
