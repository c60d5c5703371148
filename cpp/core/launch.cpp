#include "core/launch.h"

#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <fstream>
#include <numeric>
#include <sstream>

#include "core/comparison.h"
#include "core/cuda.h"
#include "core/device.h"
#include "core/host_memory.h"
#include "core/libraries.h"
#include "core/picking.h"
#include "core/serving.h"
#include "core/side_effects.h"
#include "core/watched.h"

namespace vitbench {
namespace {

// A just-in-time compiler profiles its first call at a shape, and runs the optimised code by the third.
constexpr std::size_t kCallsToOptimise = 3;
constexpr std::size_t kOwnTurns = 40;

// One line of the control file.
struct Request {
  Turn turn;
  std::string purpose = "latency";
  std::size_t probe = 0;
  std::string probes_file;
};

// Gives each call a fresh copy of the inputs, because a model may write to them.
class Rebinding final : public Callable {
 public:
  Rebinding(Subject& subject, const c10::IValue& inputs, Device& device, c10::Device device_id)
      : subject_(subject), inputs_(inputs), device_(device), device_id_(device_id) {
    after_call();
  }

  void call() override { subject_.call(); }
  void after_call() override {
    subject_.bind(copy_to(inputs_, device_id_));
    device_.synchronize();
  }

 private:
  Subject& subject_;
  const c10::IValue& inputs_;
  Device& device_;
  const c10::Device device_id_;
};

class Stages {
 public:
  Stages(const Job& job, const Probes& probes, Subject& subject, const LaunchSetup& setup)
      : job_(job),
        probes_(probes),
        subject_(subject),
        setup_(setup),
        timed_(std::ranges::count(probes.probes, true, &Probe::timed_shape)) {}

  void run() {
    const std::size_t all = probes_.probes.size();
    if (job_.mode == Mode::kHazards) {
      for (std::size_t i = job_.first_probe; i < all; ++i) try_hazard(i);
    } else if (job_.mode == Mode::kLoad) {
      std::vector<double> calls_us;
      for (std::size_t i = 0; i < kCallsToOptimise; ++i)
        calls_us.push_back(check(subject_, "first_calls", i % timed_));
      say_warm(calls_us, 0);
    } else {
      const auto first_us = first_calls();
      // The memory is read before every answer is kept, which takes some of its own.
      auto peak_bytes = setup_.peak_bytes();
      warm_up(first_us);
      if (job_.cuda_graphs) capture(peak_bytes);
      if (job_.mode == Mode::kTime) take_turns();
      say({{"event", "memory"}, {"peak_device_bytes", or_null(peak_bytes)}});
      if (!job_.stateful) later_calls();
      if (job_.mode == Mode::kTime && setup_.control != nullptr) take_turns_at_other_shapes();
    }
  }

 private:
  void say(const Json& line) { write(setup_.answers, line); }
  Timer timer(Callable& subject) { return {subject, setup_.device, setup_.clock}; }

  void enter(const char* stage, std::size_t probe) {
    say({{"event", "enter"}, {"stage", stage}, {"probe", probe}});
  }

  double check(Subject& subject, const char* stage, std::size_t probe) {
    enter(stage, probe);
    const auto& original = probes_.probes.at(probe).inputs;
    const auto inputs = copy_to(original, setup_.device_id);
    if (setup_.room) setup_.room->give_to(inputs);
    subject.bind(inputs);
    setup_.device.synchronize();
    const Sample sample = timer(subject).sample();
    const auto outputs = in_order(subject.outputs(), probes_.names);
    const auto changed = changed_inputs(inputs, original);
    changes_input_ |= !changed.empty();
    const Json described = describe(outputs, probes_, probe);
    say({{"event", "check"},
         {"stage", stage},
         {"probe", probe},
         {"wall_us", sample.wall_us},
         {"outputs", described},
         {"kept_answer", keep_if_provisional(outputs, described, job_, checks_++)},
         {"changed_inputs", changed},
         {"views_of_inputs", views_of_inputs(outputs, inputs)},
         {"overwritten_outputs",
          &subject == &subject_ ? overwritten_by(outputs) : std::vector<std::size_t>()}});
    return sample.running_us;
  }

  // Holds on to the first answer and the latest. The first shows a pool of buffers that is gone round.
  std::vector<std::size_t> overwritten_by(const std::vector<Output>& outputs) {
    std::vector<std::size_t> overwritten;
    if (!keeps_answers_) return overwritten;
    for (const auto& answer : kept_) answer.add_overwritten(overwritten);
    if (kept_.size() == 2) kept_.pop_back();
    kept_.emplace_back(outputs);
    return overwritten;
  }

  Watched watch(Subject& subject) {
    return {subject, probes_, setup_.device, setup_.device_id, changes_input_};
  }

  void say_watched(Watched& watched, const char* stage) {
    const auto summary = watched.summary();
    if (job_.stateful) return;
    for (const Json& outputs : summary.worst) {
      say({{"event", "check"},
           {"stage", stage},
           {"probe", 0},
           {"calls", summary.calls},
           {"differing_calls", summary.differing},
           {"outputs", outputs},
           {"changed_inputs", summary.changed_inputs}});
    }
  }

  void check_or_refuse(const char* stage, std::size_t probe) {
    try {
      check(subject_, stage, probe);
    } catch (const std::exception& error) {
      // An illegal access ruins a CUDA context for good. This throws then, so that it is not taken for a
      // refusal.
      setup_.device.synchronize();
      say({{"event", "refusal"},
           {"stage", stage},
           {"probe", probe},
           {"message", error.what()},
           {"gpu", setup_.condition()}});
    }
  }

  // On a CPU a stray read ends this process alone. On a GPU that is shared under MPS, it ends other people's.
  void try_hazard(std::size_t probe) {
    const bool may_fault_the_gpu = job_.device != "cpu" && job_.trusts_inputs && setup_.room &&
                                   setup_.room->fall_short(probes_.probes[probe].inputs);
    if (!may_fault_the_gpu) return check_or_refuse("hazards", probe);
    say({{"event", "withheld"}, {"stage", "hazards"}, {"probe", probe}});
  }

  // A model with state can be held only against eager's first calls, in their order.
  std::vector<double> first_calls() {
    keeps_answers_ = job_.stateful;
    std::vector<double> wall_us;
    for (std::size_t i = 0; i < (job_.stateful ? probes_.probes.size() : kCallsToOptimise); ++i) {
      // A compiler times its kernels in a buffer of its own, which is no part of a call's memory.
      if (job_.compiles && i + 1 == kCallsToOptimise) setup_.forget_peak();
      wall_us.push_back(check(subject_, "first_calls", job_.stateful ? i : i % timed_));
    }
    return wall_us;
  }

  void warm_up(std::vector<double> wall_us) {
    enter("warm_up", 0);
    Watched calls = watch(subject_);
    // Where no turns follow, the warm-up is all that shows a fault of repeated calls, and is not cut short.
    const auto warming_us =
        timer(calls).warm_up({}, job_.mode == Mode::kTime ? wall_us : std::vector<double>());
    wall_us.insert(wall_us.end(), warming_us.begin(), warming_us.end());
    say_warm(wall_us, warming_us.size());
    say_watched(calls, "warm_up");
  }

  // Start-up ends with the first call at steady speed.
  void say_warm(std::span<const double> calls_us, std::size_t warming_calls) {
    const std::size_t slow_calls = calls_until_steady(calls_us);
    const auto starting_us = calls_us.first(std::min(slow_calls + 1, calls_us.size()));
    say({{"event", "warm"},
         {"calls", warming_calls},
         {"calls_until_steady", slow_calls},
         {"startup_us", std::accumulate(starting_us.begin(), starting_us.end(), setup_.load_us)}});
  }

  void capture(std::optional<std::int64_t>& peak_bytes) {
    enter("capture", 0);
    if (job_.stateful) throw std::runtime_error("The model has state, so a replay could not be checked.");
    setup_.forget_peak();
    replay_.emplace(subject_, probes_, setup_.device_id, setup_.capture);
    peak_bytes = std::max(peak_bytes, setup_.peak_bytes());
    // Its first answer is to another input than it was captured on.
    for (const std::size_t probe : {1, 0}) check(*replay_, "replay", probe % timed_);
  }

  void take_turns() {
    Watched calls = watch(subject_);
    std::optional<Watched> replays;
    if (replay_) replays.emplace(watch(*replay_));
    enter("timing", 0);
    if (setup_.control == nullptr) {
      for (std::size_t i = 0; i < kOwnTurns; ++i) take({}, "latency", calls, replays);
    }
    while (const auto request = next_request()) take(request->turn, request->purpose, calls, replays);
    say_watched(calls, "timing");
    if (replays) say_watched(*replays, "replay");
  }

  // Empty at the end of the control file, and at a line that ends this stage.
  std::optional<Request> next_request() {
    for (std::string line;
         setup_.control != nullptr && std::getline(*setup_.control, line) && line != "next";) {
      Request request;
      std::istringstream words(line);
      if (!(words >> request.turn.dropped_calls >> request.turn.least_calls >> request.turn.least_us))
        continue;
      if (words >> request.purpose >> request.probe >> std::ws) std::getline(words, request.probes_file);
      return request;
    }
    return std::nullopt;
  }

  // These come last, so that they cannot change what the checks see. The probes may be another case's,
  // because eager is timed at the shapes that each file promises.
  void take_turns_at_other_shapes() {
    say({{"event", "checked"}});
    std::map<std::pair<std::string, std::size_t>, c10::IValue> inputs;
    while (const auto request = next_request()) {
      auto& original = inputs[{request->probes_file, request->probe}];
      if (original.isNone())
        original = read_probes(request->probes_file, job_.input_dtype).probes.at(request->probe).inputs;
      say({{"event", "enter"}, {"stage", "largest_shape"}, {"probe", nullptr}});
      Rebinding calls(subject_, original, setup_.device, setup_.device_id);
      Json line = {{"event", "turn"}};
      try {
        line.update(request->purpose == "memory" ? memory_of(calls)
                                                 : times(timer(calls).take(request->turn)));
      } catch (const std::exception&) {
        setup_.device.synchronize();  // The turn has no samples. It is for the checks to report a refusal.
      }
      say(line);
    }
  }

  Json memory_of(Callable& calls) {
    const Json memory = setup_.memory_of([&] {
      calls.call();
      setup_.device.synchronize();
    });
    calls.after_call();
    return memory;
  }

  static Json times(const std::vector<Sample>& samples) {
    return {{"wall_us", times_of(samples, &Sample::wall_us)},
            {"running_us", times_of(samples, &Sample::running_us)}};
  }

  // All but the plain calls' wall times are the replay's, where there is one.
  void take(const Turn& turn, const std::string& purpose, Watched& calls, std::optional<Watched>& replays) {
    Watched& judged = replays ? *replays : calls;
    if (purpose == "device")
      return say({{"event", "device"}, {"device_us", timer(judged).device_times_us(turn)}});
    if (purpose == "energy") {
      const double start = setup_.clock.now_us();
      const auto count = turn.dropped_calls + timer(judged).take(turn).size();
      return say({{"event", "energy"}, {"call_us", (setup_.clock.now_us() - start) / count}});
    }
    if (purpose == "unchecked") {  // To measure what the checking does to the samples.
      const auto wall_us = times_of(timer(subject_).take(turn), &Sample::wall_us);
      calls.after_call();
      return say({{"event", "turn"}, {"wall_us", wall_us}});
    }
    Json line = {{"event", "turn"}};
    if (purpose == "memory") {
      line.update(memory_of(calls));
      return say(line);
    }
    auto samples = timer(calls).take(turn);
    line.update(times(samples));
    if (replays) line["replay_us"] = times_of(samples = timer(*replays).take(turn), &Sample::wall_us);
    if (job_.device != "cpu") line["enqueue_us"] = times_of(samples, &Sample::enqueue_us);
    say(line);
  }

  void later_calls() {
    keeps_answers_ = true;
    const std::size_t calls = job_.brief ? 2 : std::max(timed_, kCallsToOptimise);
    for (std::size_t i = 0; i < calls; ++i) check(subject_, "later_calls", i % timed_);
    keeps_answers_ = false;
    for (std::size_t i = 0; replay_ && i < calls; ++i) check(*replay_, "replay", (i + 1) % timed_);
    keeps_answers_ = !replay_;  // A replay writes into the buffers of its capture.
    for (std::size_t i = timed_; !job_.brief && i < probes_.probes.size(); ++i) {
      for (std::size_t call = 0; call < job_.calls_at_other_shapes; ++call)
        check_or_refuse("other_shapes", i);
    }
  }

  const Job& job_;
  const Probes& probes_;
  Subject& subject_;
  const LaunchSetup& setup_;
  const std::size_t timed_;
  std::optional<Replay> replay_;
  bool changes_input_ = false, keeps_answers_ = false;
  std::vector<KeptAnswer> kept_;
  std::size_t checks_ = 0;
};

// The GPU is asked at once, while the subject still holds its memory.
template <typename Step>
auto with_condition_on_failure(TorchDevice& device, std::ostream& answers, const Step& step) {
  try {
    return step();
  } catch (...) {
    if (const Json gpu = device.condition(); !gpu.is_null()) write(answers, {{"event", "gpu"}, {"gpu", gpu}});
    throw;
  }
}

// A runtime with an arena takes a call's memory once and keeps it, so that is reported too.
Json memory_of(const std::function<void()>& call, const TorchDevice& device,
               std::optional<std::int64_t> loaded_bytes) {
  if (const auto before = device.allocated_bytes()) {
    device.forget_peak();
    call();
    return {{"added_bytes", *device.peak_bytes() - *before}};
  }
  const auto now = anonymous_bytes();
  const std::int64_t kept_bytes = now && loaded_bytes ? std::max<std::int64_t>(0, *now - *loaded_bytes) : 0;
  return {{"kept_bytes", kept_bytes}, {"added_bytes", or_null(peak_rise_bytes(call))}};
}

std::optional<InputRoom> room_for_hazards(const Job& job) {
  if (job.mode != Mode::kHazards || job.promised_probes.empty()) return std::nullopt;
  return InputRoom(read_probes(job.promised_probes, job.input_dtype));
}

}  // namespace

void run_stages(const Job& job, const Probes& probes, Subject& subject, const LaunchSetup& setup) {
  const c10::InferenceMode inference;
  Stages(job, probes, subject, setup).run();
}

void launch(const Job& job, const Loader& load) {
  std::ofstream answers(job.answers, std::ios::app);
  std::ifstream control(job.control);
  write(answers, {{"event", "libtorch"}, {"files", loaded_torch_libraries()}});
  TorchDevice device(job.device);
  device.configure(job.threads, job.tf32);
  if (job.cuda_graphs) cuda::require_graphs();
  SteadyClock clock;
  const Probes probes = read_probes(job.probes, job.input_dtype);
  const auto room = room_for_hazards(job);
  device.synchronize();  // This makes the CUDA context, which is no part of loading.
  if (std::string go_on; job.waits_to_load) {
    write(answers, {{"event", "started"}});
    std::getline(control, go_on);
  }

  write(answers, {{"event", "enter"}, {"stage", "load"}, {"probe", nullptr}});
  const double waited_before = clock.waited_us(), start = clock.now_us();
  const auto subject = with_condition_on_failure(device, answers, [&] {
    auto loaded = with_kept_outputs(load(device.id()), job);
    device.synchronize();
    return loaded;
  });
  const double load_us = clock.now_us() - start;
  const double running_us = std::max(0.0, load_us - (clock.waited_us() - waited_before));
  const auto loaded_bytes = job.mode == Mode::kTime ? anonymous_bytes() : std::nullopt;
  const auto own_bytes = subject->self_allocated_bytes(device.id()), seen_bytes = device.allocated_bytes();
  write(answers, {{"event", "loaded"}, {"wall_us", load_us}, {"self_allocated_bytes", or_null(own_bytes)}});
  device.configure(job.threads, job.tf32);  // Loading may have imported code that sets these.
  device.forget_peak();

  // A package can be told to put its weights in torch's allocator, and they must not count twice.
  const auto peak_bytes = [&]() -> std::optional<std::int64_t> {
    if (!own_bytes || !seen_bytes) return std::nullopt;
    return *device.peak_bytes() + std::max<std::int64_t>(0, *own_bytes - *seen_bytes);
  };
  std::istream* const turns = job.control.empty() ? nullptr : &control;
  with_condition_on_failure(device, answers, [&] {
    if (job.mode == Mode::kServe) {
      serve(job, probes, *subject, device, answers, turns);
    } else {
      run_stages(job, probes, *subject,
                 {device.id(), device, clock, answers, turns, cuda::capture, peak_bytes,
                  [&] { device.forget_peak(); }, [&] { return device.condition(); }, room, running_us,
                  [&](const auto& call) { return memory_of(call, device, loaded_bytes); }});
    }
  });
  write(answers, {{"event", "done"}});
}

void report_failure(const Job& job, const std::string& message, const char* cause) {
  std::ofstream answers(job.answers, std::ios::app);
  Json line = {{"event", "raised"}, {"message", message}};
  if (cause != nullptr) line["cause"] = cause;
  write(answers, line);
}

}  // namespace vitbench
