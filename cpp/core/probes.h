#pragma once

#include <ATen/core/ivalue.h>

#include <filesystem>
#include <string>
#include <vector>

namespace vitbench {

struct Probe {
  bool timed_shape = true;  // False for another batch, size or layout.
  std::int64_t images = 1;
  c10::IValue inputs;
  std::vector<at::Tensor> truth;  // Empty, like `eager`, for a hazard that eager refuses.
  std::vector<at::Tensor> eager;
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
