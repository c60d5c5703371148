#include <ATen/ops/full.h>

#include <atomic>
#include <map>
#include <set>
#include <sstream>

#include "core/answers.h"
#include "core/serving.h"
#include "tests/expect.h"
#include "tests/probe.h"

using namespace vitbench;

namespace {

enum class Fault { kNone, kWrongOnce, kSpoilsTheLastAnswer, kRaises };

// Answers with its input. The fault comes in the seventh call, counted over all callers.
struct Echo final : Subject {
  explicit Echo(Fault fault) : fault(fault) {}
  void bind(const c10::IValue& inputs) override { input = inputs.toTupleRef().elements()[0].toTensor(); }
  void call() override {
    const Fault now = ++*calls == 7 ? fault : Fault::kNone;
    if (now == Fault::kRaises) throw std::runtime_error("refused");
    if (now == Fault::kSpoilsTheLastAnswer) answer.fill_(-1);
    answer = input.add(now == Fault::kWrongOnce ? 1 : 0);
  }
  std::vector<Output> outputs() const override { return {{"", answer}}; }
  std::unique_ptr<Subject> for_another_caller() const override { return std::make_unique<Echo>(*this); }

  Fault fault;
  std::shared_ptr<std::atomic<int>> calls = std::make_shared<std::atomic<int>>(0);
  at::Tensor input, answer;
};

struct Tally {
  int right = 0, wrong = 0, overwritten = 0, timed = 0;
  std::map<int, std::set<int>> callers_by_probe;
};

// Three callers make ten calls each, on six probes. The first stretch gives each an answer to hold.
Tally served(Fault fault) {
  Probes probes{{""}, {1}, {}};
  for (int i = 0; i < 6; ++i) {
    const auto value = at::full({1}, i, at::kFloat);
    probes.probes.push_back(probe_of(value));
  }
  Job job;
  job.callers = 3;
  Echo echo(fault);
  TorchDevice device("cpu");
  std::stringstream answers, control("1 0\n9 0\n");
  serve(job, probes, echo, device, answers, &control);

  Tally tally;
  std::map<int, bool> is_wrong;
  for (std::string text; std::getline(answers, text);) {
    const auto line = Json::parse(text);
    if (line["event"] == "overwritten") tally.overwritten += line["calls"].get<int>();
    for (const auto& pair : line.value("latencies", Json::array())) tally.timed += pair[1].get<int>();
    if (line["event"] != "answers") continue;
    const int probe = line["probe"];
    tally.callers_by_probe[probe].insert(line["caller"].get<int>());
    if (line.contains("outputs")) is_wrong[probe] = line["outputs"][0]["distance"]["max_abs_error"] > 0;
    (is_wrong.at(probe) ? tally.wrong : tally.right) += line["calls"].get<int>();
  }
  return tally;
}

void every_call_is_timed_and_checked_and_no_callers_share_a_probe() {
  const auto tally = served(Fault::kNone);
  EXPECT(tally.right == 30 && tally.timed == 30 && tally.callers_by_probe.size() == 6);
  for (const auto& [probe, callers] : tally.callers_by_probe) EXPECT(callers.size() == 1);
}

void one_wrong_answer_among_right_ones_is_told() {
  const auto tally = served(Fault::kWrongOnce);
  EXPECT(tally.right == 29 && tally.wrong == 1);
}

void an_answer_that_changes_in_its_callers_hands_is_told() {
  const auto tally = served(Fault::kSpoilsTheLastAnswer);
  EXPECT(tally.right == 29 && tally.overwritten == 1);
}

void what_one_caller_throws_ends_the_launch() {
  std::string thrown;
  try {
    served(Fault::kRaises);
  } catch (const std::runtime_error& error) {
    thrown = error.what();
  }
  EXPECT(thrown == "refused");
}

}  // namespace

int main() {
  every_call_is_timed_and_checked_and_no_callers_share_a_probe();
  one_wrong_answer_among_right_ones_is_told();
  an_answer_that_changes_in_its_callers_hands_is_told();
  what_one_caller_throws_ends_the_launch();
}
