#include "core/launch.h"

#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "core/comparison.h"
#include "core/cuda.h"
#include "core/device.h"

namespace vitbench {
namespace {

// TorchScript profiles its first call at a shape, and runs the optimised graph by the third.
constexpr std::size_t kCallsToOptimise = 3;
constexpr std::size_t kOwnTurns = 40;

class Stages {
 public:
  Stages(const Job& job, const Probes& probes, Subject& subject, const Bench& bench)
      : job_(job),
        probes_(probes),
        subject_(subject),
        bench_(bench),
        timed_(std::ranges::count(probes.probes, true, &Probe::timed_shape)) {}

  void run() {
    const std::size_t all = probes_.probes.size();
    if (job_.mode == Mode::kHazards) {
      for (std::size_t i = job_.first_probe; i < all; ++i) check_or_refuse("hazards", i);
    } else if (job_.mode == Mode::kLoad) {
      check(subject_, "first_calls", 0);
    } else {
      for (std::size_t i = 0; i < all; ++i) {
        say({{"event", "eager"}, {"probe", i}, {"outputs", describe_eager(probes_, i)}});
      }
      warm_up(first_calls());
      if (job_.cuda_graphs) capture();
      if (job_.mode == Mode::kTime) take_turns();
      say({{"event", "memory"}, {"peak_device_bytes", or_null(bench_.peak_bytes())}});
      if (!job_.stateful) later_calls();
    }
  }

 private:
  void say(const Json& line) { write(bench_.answers, line); }
  Timer timer(Subject& subject) { return {subject, bench_.device, bench_.clock}; }

  void enter(Subject& subject, const char* stage, std::size_t probe) {
    say({{"event", "enter"}, {"stage", stage}, {"probe", probe}});
    subject.bind(copy_to(probes_.probes.at(probe).inputs, bench_.device_id));
  }

  double check(Subject& subject, const char* stage, std::size_t probe) {
    enter(subject, stage, probe);
    bench_.device.synchronize();
    const double wall_us = timer(subject).sample().wall_us;
    const auto outputs = describe(subject.outputs(), probes_, probe);
    say({{"event", "check"}, {"stage", stage}, {"probe", probe}, {"wall_us", wall_us}, {"outputs", outputs}});
    return wall_us;
  }

  void check_or_refuse(const char* stage, std::size_t probe) {
    try {
      check(subject_, stage, probe);
    } catch (const std::exception& error) {
      // An illegal access ruins a CUDA context for good. This throws then, so that it is not taken for a
      // refusal.
      bench_.device.synchronize();
      say({{"event", "refusal"}, {"stage", stage}, {"probe", probe}, {"message", error.what()}});
    }
  }

  // A model with state can be held only against eager's first calls, in their order.
  std::vector<double> first_calls() {
    std::vector<double> wall_us;
    for (std::size_t i = 0; i < (job_.stateful ? probes_.probes.size() : kCallsToOptimise); ++i) {
      wall_us.push_back(check(subject_, "first_calls", job_.stateful ? i : i % timed_));
    }
    return wall_us;
  }

  void warm_up(std::vector<double> wall_us) {
    enter(subject_, "warm_up", 0);
    const auto warming_us = timer(subject_).warm_up({});
    wall_us.insert(wall_us.end(), warming_us.begin(), warming_us.end());
    say({{"event", "warm"},
         {"calls", warming_us.size()},
         {"calls_until_steady", calls_until_steady(wall_us)}});
  }

  void capture() {
    enter(subject_, "capture", 0);
    if (job_.stateful) throw std::runtime_error("The model has state, so a replay could not be checked.");
    replay_.emplace(subject_, probes_, bench_.device_id, bench_.capture);
    // Its first answer is to another input than it was captured on.
    for (const std::size_t probe : {1, 0}) check(*replay_, "replay", probe % timed_);
  }

  void take_turns() {
    enter(subject_, "timing", 0);
    if (bench_.control == nullptr) {
      for (std::size_t i = 0; i < kOwnTurns; ++i) take({}, "latency");
      return;
    }
    for (std::string line; std::getline(*bench_.control, line);) {
      Turn turn;
      std::string purpose;
      std::istringstream words(line);
      if (!(words >> turn.dropped_calls >> turn.least_calls >> turn.least_us)) continue;
      take(turn, words >> purpose ? purpose : "latency");
    }
  }

  // All but the plain calls' wall times are the replay's, where there is one.
  void take(const Turn& turn, const std::string& purpose) {
    Subject& judged = replay_ ? *replay_ : subject_;
    if (purpose == "device")
      return say({{"event", "device"}, {"device_us", timer(judged).device_times_us(turn)}});
    if (purpose == "energy") {
      const double start = bench_.clock.now_us();
      const auto calls = turn.dropped_calls + timer(judged).take(turn).size();
      return say({{"event", "energy"}, {"call_us", (bench_.clock.now_us() - start) / calls}});
    }
    auto samples = timer(subject_).take(turn);
    Json line = {{"event", "turn"}, {"wall_us", each(samples, &Sample::wall_us)}};
    if (replay_) line["replay_us"] = each(samples = timer(*replay_).take(turn), &Sample::wall_us);
    if (job_.device != "cpu") line["enqueue_us"] = each(samples, &Sample::enqueue_us);
    say(line);
  }

  void later_calls() {
    const std::size_t calls = job_.brief ? 2 : std::max(timed_, kCallsToOptimise);
    for (std::size_t i = 0; i < calls; ++i) check(subject_, "later_calls", i % timed_);
    for (std::size_t i = 0; replay_ && i < calls; ++i) check(*replay_, "replay", (i + 1) % timed_);
    for (std::size_t i = timed_; !job_.brief && i < probes_.probes.size(); ++i) {
      for (std::size_t call = 0; call < kCallsToOptimise; ++call) check_or_refuse("other_shapes", i);
    }
  }

  const Job& job_;
  const Probes& probes_;
  Subject& subject_;
  const Bench& bench_;
  const std::size_t timed_;
  std::optional<Replay> replay_;
};

}  // namespace

void run_stages(const Job& job, const Probes& probes, Subject& subject, const Bench& bench) {
  const c10::InferenceMode inference;
  Stages(job, probes, subject, bench).run();
}

void launch(const Job& job, const Loader& load) {
  std::ofstream answers(job.answers, std::ios::app);
  std::ifstream control(job.control);
  TorchDevice device(job.device);
  device.configure(job.threads, job.tf32);
  if (job.cuda_graphs) cuda::require_graphs();
  SteadyClock clock;
  const Probes probes = read_probes(job.probes);
  device.synchronize();  // This makes the CUDA context, which is no part of loading.

  write(answers, {{"event", "enter"}, {"stage", "load"}, {"probe", nullptr}});
  const double start = clock.now_us();
  const auto subject = load(device.id());
  device.synchronize();
  const double load_us = clock.now_us() - start;
  const auto own_bytes = subject->self_allocated_bytes(device.id()), seen_bytes = device.allocated_bytes();
  write(answers, {{"event", "loaded"}, {"wall_us", load_us}, {"self_allocated_bytes", or_null(own_bytes)}});
  device.configure(job.threads, job.tf32);  // Loading may have imported code that sets these.
  device.forget_peak();

  // A package can be told to put its weights in torch's allocator, and they must not count twice.
  const auto peak_bytes = [&]() -> std::optional<std::int64_t> {
    if (!own_bytes || !seen_bytes) return std::nullopt;
    return *device.peak_bytes() + std::max<std::int64_t>(0, *own_bytes - *seen_bytes);
  };
  run_stages(job, probes, *subject,
             {device.id(), device, clock, answers, job.control.empty() ? nullptr : &control, cuda::capture,
              peak_bytes});
  write(answers, {{"event", "done"}});
}

void report_failure(const Job& job, const std::string& message) {
  std::ofstream answers(job.answers, std::ios::app);
  write(answers, {{"event", "raised"}, {"message", message}});
}

}  // namespace vitbench
