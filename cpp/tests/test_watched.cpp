#include <ATen/ops/tensor.h>

#include <cmath>
#include <functional>

#include "core/side_effects.h"
#include "core/watched.h"
#include "tests/expect.h"
#include "tests/fake_gpu.h"
#include "tests/probe.h"

using namespace vitbench;

namespace {

at::Tensor values(std::vector<double> given) { return at::tensor(given); }

double most(const Watched::Summary& summary, const char* measure) {
  double found = -1;
  for (const Json& each : summary.worst) found = std::max(found, each[0]["distance"][measure].get<double>());
  return found;
}

// Answers 1, 2, -inf, but for one call.
struct Model final : Subject {
  explicit Model(at::Tensor odd_answer, int odd_call = 150) : odd_answer(odd_answer), odd_call(odd_call) {}
  void bind(const c10::IValue& inputs) override { input = tensors_of(inputs)[0]; }
  void call() override {
    answer = ++calls == odd_call ? odd_answer : input.clone();
    if (changes_input) input.zero_();
    gpu.enqueue(0, 1000);
  }
  std::vector<Output> outputs() const override {
    gpu.host_us += 500;
    return {{"", answer}};
  }

  Watched::Summary run() {
    const Probes probes{{""}, {1}, {probe_of(right)}};
    Watched watched(*this, probes, gpu, at::kCPU, changes_input);
    for (const auto& sample : Timer(watched, gpu, gpu).take({200, 100, 0})) EXPECT(sample.wall_us == 1000);
    return watched.summary();
  }

  at::Tensor right = values({1, 2, -INFINITY}), odd_answer, input, answer;
  int odd_call, calls = 0;
  bool changes_input = false;
  mutable FakeGpu gpu;
};

void one_wrong_answer_among_hundreds_is_kept_wherever_it_comes() {
  for (const int call : {1, 2, 150, 300}) {
    Model model(values({0, 5, 3}), call);
    const auto summary = model.run();
    EXPECT(summary.calls == 300 && summary.differing == (call == 1 ? 299 : 1));
    EXPECT(most(summary, "worst") == 3 && most(summary, "mismatches") == 1);
  }
}

void a_nan_is_kept() { EXPECT(most(Model(values({NAN, 2, -INFINITY})).run(), "mismatches") == 1); }

void an_answer_of_another_shape_is_kept() {
  EXPECT(std::ranges::any_of(Model(values({1})).run().worst,
                             [](const Json& each) { return each[0]["distance"].is_null(); }));
}

void a_subject_that_changes_its_input_gets_a_fresh_one_each_call() {
  Model model({}, 0);
  model.changes_input = true;
  const auto summary = model.run();
  EXPECT(summary.differing == 0 && most(summary, "worst") == 0);
}

void a_view_is_told_from_a_copy() {
  const auto input = values({1, 2, 3});
  const std::vector<Output> outputs{{"", input.clone()}, {"", input.narrow(0, 2, 1)}};
  EXPECT(views_of_inputs(outputs, c10::ivalue::Tuple::create(input)) == std::vector<std::size_t>{1});
}

}  // namespace

int main() {
  one_wrong_answer_among_hundreds_is_kept_wherever_it_comes();
  a_nan_is_kept();
  an_answer_of_another_shape_is_kept();
  a_subject_that_changes_its_input_gets_a_fresh_one_each_call();
  a_view_is_told_from_a_copy();
}
