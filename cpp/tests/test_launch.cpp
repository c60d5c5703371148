#include <ATen/ops/full.h>

#include <sstream>

#include "core/launch.h"
#include "tests/expect.h"
#include "tests/fake_gpu.h"

using namespace vitbench;

namespace {

// Takes 50 ms a call, overwrites its input, and notes the probe that each call was given.
struct Recorder final : Subject {
  void bind(const c10::IValue& inputs) override {
    input = inputs.toTupleRef().elements()[0].toTensor();
    probe = input.item<int>();
  }
  void call() override {
    EXPECT(c10::InferenceMode::is_enabled());
    order += std::to_string(probe);
    if (probe == refused) throw std::runtime_error("refused");
    input.fill_(9);
    gpu.enqueue(0, 50'000);
  }
  std::vector<Output> outputs() const override {
    EXPECT(gpu.host_us == gpu.busy_until_us);
    return {{"", at::full({1}, probe, at::kFloat)}};
  }

  // Four probes of the timed shape, and a fifth of another.
  std::string run(const Job& job, const std::string& turns = "") {
    Probes probes{{""}, {1}, {}};
    for (int i = 0; i < 5; ++i) {
      const auto value = at::full({1}, i, at::kFloat);
      probes.probes.push_back({i < 4, 1, c10::ivalue::Tuple::create(value), {value}, {value}});
    }
    std::istringstream control(turns);
    run_stages(job, probes, *this, {at::kCPU, gpu, gpu, answers, &control, {}, [] { return 0; }});
    return order;
  }

  FakeGpu gpu;
  at::Tensor input;
  int probe = -1, refused = -1;
  std::string order;
  std::ostringstream answers;
};

const std::string kWarmUp = "000000";

void a_launch_checks_times_checks_again_and_only_then_tries_other_shapes() {
  EXPECT(Recorder().run({}, "1 2 0\n0 1 0\n") == "012" + kWarmUp + "0000" + "0123" + "444");
}

void without_timing_the_repeated_calls_still_run() {
  Job job;
  job.mode = Mode::kCheck;
  EXPECT(Recorder().run(job, "1 2 0\n") == "012" + kWarmUp + "0123" + "444");
}

void a_load_is_followed_by_enough_calls_to_reach_the_optimiser() {
  Job job;
  job.mode = Mode::kLoad;
  EXPECT(Recorder().run(job) == "012");
}

void a_model_with_state_is_checked_on_its_first_calls_alone() {
  Job job;
  job.stateful = true;
  EXPECT(Recorder().run(job) == "01234" + kWarmUp);
}

void a_refused_hazard_does_not_end_the_launch() {
  Job job;
  job.mode = Mode::kHazards;
  job.first_probe = 2;
  Recorder recorder;
  recorder.refused = 3;
  EXPECT(recorder.run(job) == "234");
  EXPECT(recorder.answers.str().find(R"("event":"refusal","stage":"hazards","probe":3)") !=
         std::string::npos);
}

}  // namespace

int main() {
  a_launch_checks_times_checks_again_and_only_then_tries_other_shapes();
  without_timing_the_repeated_calls_still_run();
  a_load_is_followed_by_enough_calls_to_reach_the_optimiser();
  a_model_with_state_is_checked_on_its_first_calls_alone();
  a_refused_hazard_does_not_end_the_launch();
}
