#pragma once

#include <functional>

#include "core/probes.h"
#include "core/subject.h"

namespace vitbench {

// Records the device's work in one call, and returns what repeats it.
using Capture = std::function<std::function<void()>(Callable&)>;

// A subject as a graph. A graph holds addresses, so new inputs are copied into those it was captured on.
class Replay final : public Subject {
 public:
  // Throws where the subject cannot be captured, or one graph could not answer all probes of the timed shape.
  Replay(Subject& subject, const Probes& probes, c10::Device device, const Capture& capture);

  void bind(const c10::IValue& inputs) override;
  void call() override { replay_(); }
  std::vector<Output> outputs() const override { return outputs_; }

 private:
  std::vector<at::Tensor> inputs_;
  std::vector<Output> outputs_;
  std::function<void()> replay_;
};

}  // namespace vitbench
