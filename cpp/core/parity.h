#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace vitbench {

// What one output is held against on one probe. python/vitbench/worker/expected.py describes the fields.
struct Expected {
  std::vector<std::int64_t> shape;
  std::string dtype;
  at::Tensor truth, noise, ties = {};
  std::int64_t row_axis = -1, stride = 1;
  bool provisional = false;  // The noise is only a lower bound so far.
};

// One for each output. It is empty where nothing is expected.
using Expectations = std::vector<std::optional<Expected>>;

// From a list of dicts, as they are saved.
Expectations expectations_from(const c10::IValue& saved);

// python/vitbench/records/launch.py describes the fields of these two.
struct ImageDistance {
  double error = 0, size = 0, true_size = 0;
  std::optional<double> cosine, agreement;
};

// How far one output lies from the truth. Nothing here says whether that is too far.
struct Distance {
  double rms = 0, worst = 0, max_abs_error = 0;
  std::int64_t mismatches = 0, tied_labels = 0, moved_rows = 0;
  std::vector<ImageDistance> images;
  bool provisional = false;
};

// Empty for an output of another shape. `scales` are each output's RMS value across all probes.
std::vector<std::optional<Distance>> measure(const std::vector<at::Tensor>& outputs,
                                             const Expectations& expected, const std::vector<double>& scales);

}  // namespace vitbench
