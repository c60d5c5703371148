#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "core/launch.h"
#include "formats/format.h"

namespace {

constexpr int kFailed = 1;
constexpr int kUsage = 2;

std::filesystem::path library_for(const vitbench::Job& job) {
  return std::filesystem::canonical("/proc/self/exe").parent_path() / ("format-" + job.format + ".so");
}

// Empty where there is no library for the job's format beside this program, or where it does not load.
vitbench::Loader loader_for(const vitbench::Job& job) {
  void* const library = dlopen(library_for(job).c_str(), RTLD_NOW);
  if (library == nullptr) return {};
  const auto load = reinterpret_cast<decltype(&vitbench_load)>(dlsym(library, "vitbench_load"));
  return [=](c10::Device device) { return std::unique_ptr<vitbench::Subject>(load(job, device)); };
}

// libtorch takes half as long to unload as to load. A crash on the way out must show, so only launches that
// follow a whole check of the same artifact skip that.
bool may_skip_unloading(const vitbench::Job& job) {
  using vitbench::Mode;
  return job.mode == Mode::kHazards || (job.mode == Mode::kTime && job.brief);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 || argv[1][0] == '-') {
    std::cerr << "usage: vitbench-runner JOB.json\n"
                 "Loads, checks and times one artifact, and prints JSON lines.\n"
                 "`vitbench export` leaves a job.json beside each artifact that this program loads.\n";
    return kUsage;
  }
  vitbench::Job job;
  try {
    job = vitbench::read_job(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << "vitbench-runner: " << argv[1] << ": " << error.what() << "\n";
    return kUsage;
  }
  const auto load = loader_for(job);
  if (!load) {
    // The build leaves a mark where this torch lacks the format. Any other failure is the installation's.
    const std::string why = dlerror();
    if (std::filesystem::exists(library_for(job).replace_extension("unavailable"))) {
      vitbench::report_failure(job, "This torch's C++ library cannot load " + job.format + ".",
                               "unavailable");
    } else {
      vitbench::report_failure(job,
                               "The runner's library for " + job.format + " does not load: " + why +
                                   ". Remove its folder, and it will be built again.",
                               "machine");
    }
    return kUsage;
  }
  try {
    vitbench::launch(job, load);
  } catch (const std::exception& error) {
    vitbench::report_failure(job, error.what());
    return kFailed;
  }
  if (may_skip_unloading(job)) {
    std::fflush(nullptr);
    std::_Exit(0);
  }
  return 0;
}
