#include <ATen/ops/full.h>

#include <sstream>

#include "core/launch.h"
#include "tests/expect.h"
#include "tests/fake_gpu.h"
#include "tests/probe.h"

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
      probes.probes.push_back(probe_of(value, i < 4));
    }
    std::istringstream control(turns);
    LaunchSetup setup{at::kCPU, gpu, gpu, answers, &control, {}, [] { return 0; }};
    setup.forget_peak = [&] { order += "|"; };
    setup.room = room;
    run_stages(job, probes, *this, setup);
    return order;
  }

  FakeGpu gpu;
  at::Tensor input;
  int probe = -1, refused = -1;
  std::optional<InputRoom> room;
  std::string order;
  std::ostringstream answers;
};

// Before turns, two of the first calls count towards it.
const std::string kWarmUp = "000000", kShorterWarmUp = "0000";

void a_launch_checks_times_checks_again_and_only_then_tries_other_shapes() {
  EXPECT(Recorder().run({}, "1 2 0\n0 1 0\n") == "012" + kShorterWarmUp + "0000" + "0123" + "444");
}

void start_up_ends_with_the_first_call_at_steady_speed() {
  Recorder recorder;
  recorder.run({});
  EXPECT(recorder.answers.str().find(R"("startup_us":50000.0)") != std::string::npos);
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
  EXPECT(Recorder().run(job) == "01234" + std::string("00"));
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

void a_compilers_own_memory_is_forgotten_before_the_last_of_the_first_calls() {
  Job job;
  job.compiles = true;
  EXPECT(Recorder().run(job).starts_with("01|2"));
}

InputRoom room_for(const at::Tensor& promised) {
  return InputRoom({{""}, {1}, {{true, c10::ivalue::Tuple::create(promised)}}});
}

void a_hazards_input_lies_in_as_many_bytes_as_a_promised_one() {
  Job job;
  job.mode = Mode::kHazards;
  job.trusts_inputs = true;
  Recorder recorder;
  recorder.room = room_for(at::full({64, 3}, 1, at::kDouble));
  EXPECT(recorder.run(job) == "01234");
  EXPECT(recorder.input.numel() == 1 && recorder.input.storage().nbytes() == 64 * 3 * sizeof(double));
}

void more_room_changes_neither_values_nor_strides() {
  const auto original = at::full({2, 3}, 1, at::kFloat).cumsum(1).t(), input = original.clone();
  room_for(at::full({64}, 1, at::kHalf)).give_to(c10::ivalue::Tuple::create(input));
  EXPECT(input.equal(original) && input.strides() == original.strides());
}

void on_a_gpu_a_file_that_trusts_its_inputs_gets_no_smaller_one() {
  for (const auto& [trusts, promised_values, calls] :
       {std::tuple{true, 64, ""}, {true, 1, "01234"}, {false, 64, "01234"}}) {
    Job job;
    job.mode = Mode::kHazards;
    job.device = "cuda";
    job.trusts_inputs = trusts;
    Recorder recorder;
    recorder.room = room_for(at::full({promised_values}, 1, at::kFloat));
    EXPECT(recorder.run(job) == calls);
    EXPECT((recorder.answers.str().find("withheld") != std::string::npos) == recorder.order.empty());
  }
}

}  // namespace

int main() {
  start_up_ends_with_the_first_call_at_steady_speed();
  a_compilers_own_memory_is_forgotten_before_the_last_of_the_first_calls();
  a_hazards_input_lies_in_as_many_bytes_as_a_promised_one();
  more_room_changes_neither_values_nor_strides();
  on_a_gpu_a_file_that_trusts_its_inputs_gets_no_smaller_one();
  a_launch_checks_times_checks_again_and_only_then_tries_other_shapes();
  without_timing_the_repeated_calls_still_run();
  a_load_is_followed_by_enough_calls_to_reach_the_optimiser();
  a_model_with_state_is_checked_on_its_first_calls_alone();
  a_refused_hazard_does_not_end_the_launch();
}
