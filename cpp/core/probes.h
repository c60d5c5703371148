#pragma once

#include <ATen/core/ivalue.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "core/parity.h"

namespace vitbench {

struct Probe {
  bool timed_shape = true;  // False for another batch, size or layout.
  c10::IValue inputs;
  // Large answers are read at each use, so that one probe's are in memory at a time. A hazard that eager
  // refuses has none.
  std::function<Expectations()> expected = [] { return Expectations(); };
};

struct Probes {
  std::vector<std::string> names;  // One an output, like `scales`.
  std::vector<double> scales;
  std::vector<Probe> probes;  // Those of the timed shape come first.
};

// Where a dtype is named, the float32 inputs are cast to it. The answers stay as they are.
Probes read_probes(const std::filesystem::path& file, const std::string& input_dtype = "");

// A copy, even on the CPU, because a model may write to its input. Strides are kept.
c10::IValue copy_to(const c10::IValue& inputs, c10::Device device);

// All that is in nested inputs and is no container, in order.
std::vector<c10::IValue> leaves_of(const c10::IValue& inputs);
std::vector<at::Tensor> tensors_of(const c10::IValue& inputs);

}  // namespace vitbench
