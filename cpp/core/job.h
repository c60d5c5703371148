#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

namespace vitbench {

enum class Mode {
  kLoad,     // Load, and make one call.
  kCheck,    // Everything but the timing.
  kTime,     // Check, time, and check again.
  kHazards,  // Try each probe once, whether or not the artifact refuses it.
  kServe,    // Call it from several threads, or for a long time.
};

// A job file. docs/runner.md describes the keys.
struct Job {
  std::string format;
  std::filesystem::path artifact;
  std::filesystem::path probes;
  std::string device = "cpu";
  int threads = 1;
  bool tf32 = false;
  std::string
      input_dtype;  // float16 or bfloat16, for an artifact that takes it where the probes are float32.
  bool stateful = false;
  bool brief = false;
  bool cuda_graphs = false;
  bool move_to_device = false;
  std::string model_name = "model";
  std::vector<std::size_t> input_order;  // Empty: a package takes the inputs as they come.
  std::filesystem::path weights;         // Empty: a package loads its own.
  Mode mode = Mode::kTime;
  std::size_t first_probe = 0;
  std::filesystem::path promised_probes;  // For hazards. Empty: their inputs get no more room than they fill.
  bool trusts_inputs = false;             // It checks no input's shape before its kernels run.
  bool compiles = false;                  // In its first calls.
  bool waits_to_load = false;
  std::size_t callers = 1;
  std::size_t calls_alone = 0;  // Before the callers start.
  std::filesystem::path answers = "/dev/stdout";
  std::filesystem::path control;  // Empty: nobody hands out turns, so the launch takes its own.
};

// Paths in the file are relative to its folder.
Job read_job(const std::filesystem::path& file);

}  // namespace vitbench
