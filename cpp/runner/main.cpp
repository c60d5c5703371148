#include <iostream>

#include "core/aoti.h"
#include "core/launch.h"
#include "core/torchscript.h"

namespace {

constexpr int kFailed = 1;
constexpr int kUsage = 2;

vitbench::Loader loader_for(const vitbench::Job& job) {
  if (job.format != "torchscript" && job.format != "aoti") {
    throw std::invalid_argument("the runner loads torchscript and aoti, not '" + job.format + "'");
  }
  return std::bind_front(job.format == "aoti" ? vitbench::load_aoti : vitbench::load_torchscript, job);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 || argv[1][0] == '-') {
    std::cerr << "usage: vitbench-runner JOB.json\n"
                 "Loads, checks and times one artifact, and prints JSON lines.\n"
                 "`vitbench export` leaves a job.json beside each TorchScript and AOTI artifact.\n";
    return kUsage;
  }
  vitbench::Job job;
  vitbench::Loader load;
  try {
    job = vitbench::read_job(argv[1]);
    load = loader_for(job);
  } catch (const std::exception& error) {
    std::cerr << "vitbench-runner: " << argv[1] << ": " << error.what() << "\n";
    return kUsage;
  }
  try {
    vitbench::launch(job, load);
  } catch (const std::exception& error) {
    vitbench::report_failure(job, error.what());
    return kFailed;
  }
  return 0;
}
