#include <ATen/ops/full.h>

#include <sstream>

#include "core/answers.h"
#include "core/launch.h"
#include "tests/expect.h"
#include "tests/fake_gpu.h"
#include "tests/probe.h"

using namespace vitbench;

namespace {

// Copies its input. A call takes 50 ms to enqueue, and a replay none.
struct Copier final : Subject {
  void bind(const c10::IValue& inputs) override { input = tensors_of(inputs)[0]; }
  void call() override {
    output = input.clone();
    gpu.enqueue(50'000, 20'000);
  }
  std::vector<Output> outputs() const override { return {{"", output}}; }

  // Like a graph, it knows the tensors by their addresses.
  std::function<void()> capture() {
    call();
    return [this, from = reads_on_the_host ? input.clone() : input, to = output] {
      to.copy_(from);
      gpu.enqueue(0, 20'000);
    };
  }

  std::vector<Json> run(const std::string& event, const std::string& turns = "") {
    Probes probes{{""}, {1}, {}};
    for (int i = 0; i < 4; ++i) {
      const auto value = at::full({1}, i, at::kFloat);
      probes.probes.push_back(probe_of(value));
      probes.probes.back().inputs = c10::ivalue::Tuple::create(value, i * step);
    }
    job.cuda_graphs = true;
    job.device = "cuda";
    std::istringstream control(turns);
    std::stringstream answers;
    run_stages(
        job, probes, *this,
        {at::kCPU, gpu, gpu, answers, &control, [&](Callable&) { return capture(); }, [] { return 7; }});
    std::vector<Json> lines;
    for (std::string line; std::getline(answers, line);) {
      if (Json::parse(line)["event"] == event) lines.push_back(Json::parse(line));
    }
    return lines;
  }

  std::vector<double> errors_of(const std::string& stage) {
    std::vector<double> errors;
    for (const auto& line : run("check")) {
      if (line["stage"] == stage) errors.push_back(line["outputs"][0]["distance"]["max_abs_error"]);
    }
    return errors;
  }

  bool is_refused() {
    try {
      run("check");
    } catch (const std::runtime_error&) {
      return true;
    }
    return false;
  }

  FakeGpu gpu;
  Job job;
  at::Tensor input, output;
  bool reads_on_the_host = false;
  int step = 0;  // Of its second argument, from probe to probe.
};

void a_replay_is_checked_on_every_probe() {
  EXPECT(Copier().errors_of("replay") == std::vector<double>(6, 0));
}

void a_replay_that_keeps_its_captured_input_is_wrong_at_its_first_check() {
  Copier copier;
  copier.reads_on_the_host = true;
  EXPECT(copier.errors_of("replay") == (std::vector<double>{1, 0, 1, 2, 3, 0}));
  EXPECT(copier.errors_of("later_calls") == std::vector<double>(4, 0));
}

void a_turn_times_plain_calls_and_then_replays() {
  const auto turn = Copier().run("turn", "0 1 0\n").at(0);
  EXPECT(turn["wall_us"][0] == 70'000 && turn["replay_us"][0] == 20'000 && turn["enqueue_us"][0] == 0);
}

void energy_and_device_time_are_the_replays() {
  EXPECT(Copier().run("energy", "1 2 0 energy\n").at(0)["call_us"] == 20'000);
  EXPECT(Copier().run("device", "1 2 0 device\n").at(0)["device_us"] == Json({20'000, 20'000}));
}

void what_a_replay_could_not_be_checked_on_is_not_captured() {
  Copier with_state, with_a_number;
  with_state.job.stateful = true;
  with_a_number.step = 1;
  EXPECT(with_state.is_refused() && with_a_number.is_refused() && !Copier().is_refused());
}

}  // namespace

int main() {
  a_replay_is_checked_on_every_probe();
  a_replay_that_keeps_its_captured_input_is_wrong_at_its_first_check();
  a_turn_times_plain_calls_and_then_replays();
  energy_and_device_time_are_the_replays();
  what_a_replay_could_not_be_checked_on_is_not_captured();
}
