#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/probes.h"
#include "core/subject.h"

namespace vitbench {

// The lowest and the highest that each value of one output has been. A GPU keeps them without the host.
class Extremes {
 public:
  Extremes(const at::Tensor& first, std::int64_t slots);
  bool has_the_form_of(const at::Tensor& value) const;
  const at::Tensor& first() const { return first_; }
  // One copy a call. Answers are compared only when their slots are full, many at once.
  void put(std::int64_t slot, const at::Tensor& value) { slots_[slot].copy_(value); }
  // Takes in the first `filled` slots, and returns for each whether it differs from the first answer.
  at::Tensor fold(std::int64_t filled);
  // For each value, the extreme that lies further from the truth.
  at::Tensor furthest_from(const at::Tensor& truth) const;

 private:
  at::Tensor first_, lowest_, highest_, pending_;
  std::vector<at::Tensor> slots_;
};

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
    std::vector<Output> worst;   // An answer of another form if there was one, else each value at its worst.
    std::vector<std::size_t> changed_inputs;
  };
  Summary summary();

 private:
  void note(const std::vector<Output>& outputs);
  void fold();

  Subject& subject_;
  const Probes& probes_;
  Device& device_;
  const c10::Device device_id_;
  const bool changes_input_;
  c10::IValue original_, bound_;
  std::vector<std::string> names_;
  std::vector<Extremes> extremes_;
  std::int64_t calls_ = 0, slots_ = 1, filled_ = 0;
  at::Tensor differing_;
  std::optional<std::vector<Output>> other_form_;
};

}  // namespace vitbench
