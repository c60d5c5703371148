#include "core/replay.h"

#include <algorithm>
#include <stdexcept>

namespace vitbench {
namespace {

bool interchangeable(const c10::IValue& one, const c10::IValue& other) {
  if (!one.isTensor() || !other.isTensor()) return one.tagKind() == other.tagKind() && one == other;
  return one.toTensor().sizes() == other.toTensor().sizes();
}

}  // namespace

Replay::Replay(Subject& subject, const Probes& probes, c10::Device device, const Capture& capture) {
  const auto& first = probes.probes.at(0).inputs;
  for (const auto& probe : probes.probes) {
    if (probe.timed_shape &&
        !std::ranges::equal(leaves_of(first), leaves_of(probe.inputs), interchangeable)) {
      throw std::runtime_error(
          "Its inputs differ in shape, or in a value that is no tensor, and a graph fixes both.");
    }
  }
  const auto inputs = copy_to(first, device);
  inputs_ = tensors_of(inputs);
  subject.bind(inputs);
  replay_ = capture(subject);
  outputs_ = subject.outputs();
}

void Replay::bind(const c10::IValue& inputs) {
  const auto fresh = tensors_of(inputs);
  for (std::size_t i = 0; i < inputs_.size(); ++i) inputs_[i].copy_(fresh.at(i));
}

}  // namespace vitbench
