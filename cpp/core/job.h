#pragma once

#include <array>
#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

namespace vitbench {

enum class Mode {
  kLoad,     // Load, and make three calls, which reaches the fuser.
  kCheck,    // Everything but the timing.
  kTime,     // Check, time, and check again.
  kHazards,  // Try each probe once, whether or not the artifact refuses it.
  kServe,    // Call it from several threads, or for a long time.
};

// A job file, whose keys are these names. The runner exits 0 when it has gone through its stages, 1 when
// the artifact raised, and 2 on a bad job file.
struct Job {
  std::string format;  // The name of a file in cpp/formats.
  std::filesystem::path artifact;
  std::filesystem::path probes;  // A reference's probes.pt, which names the files of answers beside it.
  std::string device = "cpu";
  int threads = 1;
  bool tf32 = false;
  std::string input_dtype;                // float16 or bfloat16, to cast the float32 probes to.
  bool stateful = false;                  // Check the first calls only.
  bool brief = false;                     // Check a few probes only.
  bool cuda_graphs = false;               // Also capture a graph, and check and time its replay.
  bool move_to_device = false;            // For a file that was saved on another device.
  std::string model_name = "model";       // Which model of a package.
  std::vector<std::size_t> input_order;   // Which of a probe's flat inputs a package takes. Empty: all.
  std::filesystem::path weights;          // A saved dict of tensors. Empty: a package loads its own.
  Mode mode = Mode::kTime;                // load, check, time, hazards or serve.
  std::size_t first_probe = 0;            // Where hazards begin.
  std::filesystem::path promised_probes;  // Each hazard gets an allocation as long as the largest of these.
  bool trusts_inputs = false;             // On a GPU, withhold any hazard that has too few values.
  bool compiles = false;                  // Leave the first two calls out of the peak memory.
  bool waits_to_load = false;             // Say `started`, and read a line of `control` before loading.
  std::size_t callers = 1;
  std::size_t calls_alone = 0;  // Before the callers start.
  std::size_t calls_at_other_shapes = 3;
  std::vector<std::string> all_outputs;   // The model's. Of an answer that has them all,
  std::vector<std::size_t> kept_outputs;  // only these are looked at.
  std::filesystem::path kept_answers;  // A folder for answers whose noise is provisional. Empty: keep none.
  std::array<double, 2> keeps_beyond = {0, 0};  // Keep only those beyond this RMS, or this worst value.
  std::filesystem::path answers = "/dev/stdout";
  // A line is a turn: dropped calls, least calls, least microseconds, and `latency` (the default), `memory`,
  // `device`, `energy` or `unchecked`. The line `next` runs the remaining checks. Each turn after it also
  // names a probe and its file. Under load a line is a stretch: each caller's least calls, and least
  // microseconds. Empty: the launch takes 40 turns, or calls for 5 s.
  std::filesystem::path control;
};

// Paths in the file are relative to its folder.
Job read_job(const std::filesystem::path& file);

}  // namespace vitbench
