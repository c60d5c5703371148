#pragma once

#include "core/job.h"
#include "core/subject.h"

// Each file in this folder becomes a library of its own, which defines this function. The runner opens the
// one that a job names. So a torch that has dropped a format's headers, or only its symbols, loses that
// format and no other.
extern "C" [[gnu::visibility("default")]] vitbench::Subject* vitbench_load(const vitbench::Job& job,
                                                                           c10::Device device);
