#pragma once

#include <functional>
#include <iosfwd>
#include <memory>

#include "core/answers.h"
#include "core/input_room.h"
#include "core/job.h"
#include "core/replay.h"

namespace vitbench {

// What a launch stands on, so that a test can put fakes in its place.
struct LaunchSetup {
  c10::Device device_id;
  Device& device;
  Clock& clock;
  std::ostream& answers;
  std::istream* control;  // Null where the launch takes its own turns.
  Capture capture;
  std::function<std::optional<std::int64_t>()> peak_bytes;  // On the device, since the subject was loaded.
  std::function<void()> forget_peak = [] {};
  std::function<Json()> condition = [] { return Json(); };  // Of a GPU, after a failure.
  std::optional<InputRoom> room = std::nullopt;             // For the inputs of hazards.
  double load_us = 0;                                       // Without the time that it waited for a core.
  // Runs a call, and says how much memory it took on the device.
  std::function<Json(const std::function<void()>&)> memory_of = [](const auto&) { return Json::object(); };
};

// Goes through the stages of a launch, with a JSON line to `setup.answers` for each step.
void run_stages(const Job& job, const Probes& probes, Subject& subject, const LaunchSetup& setup);

using Loader = std::function<std::unique_ptr<Subject>(c10::Device)>;

// Sets up the device, loads the subject and runs the stages. Throws what the subject throws.
void launch(const Job& job, const Loader& load);

// Ends the answers of a launch that failed. Without a cause, the host works it out from the message.
void report_failure(const Job& job, const std::string& message, const char* cause = nullptr);

}  // namespace vitbench
