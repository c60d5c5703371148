#include "core/launch.h"

#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/device.h"
#include "core/parity.h"

namespace vitbench {
namespace {

using Json = nlohmann::ordered_json;

// TorchScript profiles its first call at a shape, and runs the optimised graph by the third.
constexpr std::size_t kCallsToOptimise = 3;
constexpr std::size_t kOwnTurns = 40;

void write(std::ostream& answers, const Json& line) {
  answers << line.dump(-1, ' ', false, Json::error_handler_t::replace) << std::endl;
}

Json or_null(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

Json to_json(const Distance& distance) {
  return {{"error", distance.error},
          {"peak_error", distance.peak_error},
          {"max_abs_error", distance.max_abs_error},
          {"cosine", or_null(distance.cosine)},
          {"top1_agreement", or_null(distance.top1_agreement)},
          {"mismatches", distance.mismatches}};
}

// A file may return a dict in another order than eager does. Complex values count as pairs of reals.
std::vector<at::Tensor> in_order(const std::vector<Output>& outputs, const std::vector<std::string>& names) {
  std::vector<at::Tensor> by_position, by_name;
  for (const auto& output : outputs) {
    const auto& value = output.value;
    by_position.push_back(value.is_complex() ? value.resolve_conj().contiguous().unsqueeze(-1).view(
                                                   c10::toRealValueType(value.scalar_type()))
                                             : value);
  }
  for (const auto& name : names) {
    const auto found = std::ranges::find(outputs, name, &Output::name);
    if (found != outputs.end()) by_name.push_back(by_position[found - outputs.begin()]);
  }
  return by_name.size() == outputs.size() && outputs.size() == names.size() ? by_name : by_position;
}

class Stages {
 public:
  Stages(const Job& job, const Probes& probes, Subject& subject, const Bench& bench)
      : job_(job),
        probes_(probes),
        subject_(subject),
        bench_(bench),
        timer_(subject, bench.device, bench.clock) {}

  void run() {
    const std::size_t all = probes_.probes.size();
    const std::size_t timed = std::ranges::count(probes_.probes, true, &Probe::timed_shape);
    if (job_.mode == Mode::kHazards) {
      for (std::size_t i = job_.first_probe; i < all; ++i) check_or_refuse("hazards", i);
      return;
    }
    if (job_.mode == Mode::kLoad) return check("first_calls", 0);

    for (std::size_t i = 0; i < all; ++i) report_eager(i);
    // A model with state can be held only against eager's first calls, in their order.
    const std::size_t first = job_.stateful ? all : kCallsToOptimise;
    for (std::size_t i = 0; i < first; ++i) check("first_calls", job_.stateful ? i : i % timed);
    warm_up();
    if (job_.mode == Mode::kTime) take_turns();
    if (job_.stateful) return;

    const std::size_t later = job_.brief ? 2 : std::max(timed, kCallsToOptimise);
    for (std::size_t i = 0; i < later; ++i) check("later_calls", i % timed);
    if (job_.brief) return;
    for (std::size_t i = timed; i < all; ++i) {
      for (std::size_t call = 0; call < kCallsToOptimise; ++call) check_or_refuse("other_shapes", i);
    }
  }

 private:
  void enter(const char* stage, std::size_t probe) {
    write(bench_.answers, {{"event", "enter"}, {"stage", stage}, {"probe", probe}});
    subject_.bind(copy_to(probes_.probes.at(probe).inputs, bench_.device_id));
  }

  Json describe(const std::vector<at::Tensor>& outputs, const Probe& probe, bool where_eager_is_right) const {
    Json described = Json::array();
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const auto& output = outputs[i];
      Json distance;
      if (outputs.size() == probe.truth.size() && output.sizes() == probe.truth[i].sizes()) {
        const auto& truth = probe.truth[i];
        const bool masked =
            where_eager_is_right && !truth.is_floating_point() && probe.eager[i].sizes() == truth.sizes();
        distance = to_json(measure(output, truth, probes_.scales[i], probe.images,
                                   masked ? probe.eager[i].eq(truth) : at::Tensor()));
      }
      described.push_back({{"dtype", std::string(c10::getDtypeNames(output.scalar_type()).first)},
                           {"shape", output.sizes().vec()},
                           {"distance", distance}});
    }
    return described;
  }

  void report_eager(std::size_t index) {
    const auto& probe = probes_.probes[index];
    write(bench_.answers,
          {{"event", "eager"}, {"probe", index}, {"outputs", describe(probe.eager, probe, false)}});
  }

  void check(const char* stage, std::size_t index) {
    enter(stage, index);
    bench_.device.synchronize();
    const double wall_us = timer_.sample();
    const auto outputs = describe(in_order(subject_.outputs(), probes_.names), probes_.probes[index], true);
    write(
        bench_.answers,
        {{"event", "check"}, {"stage", stage}, {"probe", index}, {"wall_us", wall_us}, {"outputs", outputs}});
  }

  void check_or_refuse(const char* stage, std::size_t index) {
    try {
      check(stage, index);
    } catch (const std::exception& error) {
      // An illegal access ruins a CUDA context for good. This throws then, so that it is not taken for a
      // refusal.
      bench_.device.synchronize();
      write(bench_.answers,
            {{"event", "refusal"}, {"stage", stage}, {"probe", index}, {"message", error.what()}});
    }
  }

  void warm_up() {
    enter("warm_up", 0);
    write(bench_.answers, {{"event", "warm"}, {"calls", timer_.warm_up({})}});
  }

  bool next(Turn& turn, std::size_t taken) {
    if (bench_.control == nullptr) return taken < kOwnTurns;
    return static_cast<bool>(*bench_.control >> turn.dropped_calls >> turn.least_calls >> turn.least_us);
  }

  void take_turns() {
    enter("timing", 0);
    Turn turn;
    for (std::size_t taken = 0; next(turn, taken); ++taken) {
      write(bench_.answers, {{"event", "turn"}, {"wall_us", timer_.take(turn)}});
    }
  }

  const Job& job_;
  const Probes& probes_;
  Subject& subject_;
  const Bench& bench_;
  Timer timer_;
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
  SteadyClock clock;
  const Probes probes = read_probes(job.probes);

  write(answers, {{"event", "enter"}, {"stage", "load"}, {"probe", nullptr}});
  const double start = clock.now_us();
  const auto subject = load(device.id());
  device.synchronize();
  write(answers, {{"event", "loaded"}, {"wall_us", clock.now_us() - start}});
  device.configure(job.threads, job.tf32);  // Loading may have imported code that sets these.

  run_stages(job, probes, *subject,
             {device.id(), device, clock, answers, job.control.empty() ? nullptr : &control});
  write(answers, {{"event", "done"}});
}

void report_failure(const Job& job, const std::string& message) {
  std::ofstream answers(job.answers, std::ios::app);
  write(answers, {{"event", "raised"}, {"message", message}});
}

}  // namespace vitbench
