#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "core/answers.h"
#include "core/probes.h"
#include "core/subject.h"

namespace vitbench {

// A subject that is called again and again on one probe, with every answer noted outside the timed span.
class Watched final : public Callable {
 public:
  // A subject that changes its input gets a fresh copy for each call.
  Watched(Subject& subject, const Probes& probes, Device& device, c10::Device device_id, bool changes_input);

  void call() override { subject_.call(); }
  void after_call() override;

  struct Summary {
    std::int64_t calls = 0;
    std::int64_t differing = 0;  // From the first answer, in any bit.
    std::vector<Json> worst;     // Each answer that was the worst by some measure, as `describe` gives it.
    std::vector<std::size_t> changed_inputs;
  };
  Summary summary();

 private:
  void note(const std::vector<Output>& outputs);
  void fold();
  void keep_if_worst(const std::vector<Output>& outputs);

  Subject& subject_;
  const Probes& probes_;
  Device& device_;
  const c10::Device device_id_;
  const bool changes_input_;
  c10::IValue original_, bound_;
  std::vector<Output> first_;
  // For each output, the answers that are yet to be compared. On a GPU a call then costs one copy, and no
  // wait.
  std::vector<at::Tensor> pending_;
  std::int64_t calls_ = 0, differing_ = 0, slots_ = 1, filled_ = 0;
  std::map<std::string, std::pair<double, Json>> worst_;  // By the name of a measure.
};

}  // namespace vitbench
