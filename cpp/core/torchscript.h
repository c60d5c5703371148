#pragma once

#include <memory>

#include "core/job.h"
#include "core/subject.h"

namespace vitbench {

std::unique_ptr<Subject> load_torchscript(const Job& job, c10::Device device);

}  // namespace vitbench
