#pragma once

#include "core/probes.h"

// One whose answer is its input, give or take 1.
inline vitbench::Probe probe_of(const at::Tensor& value, bool timed_shape = true) {
  const auto truth = value.to(at::kFloat).view({1, 1, -1});
  const vitbench::Expected due{value.sizes().vec(), "", truth, truth.new_ones(truth.sizes(), at::kBFloat16)};
  return {timed_shape, c10::ivalue::Tuple::create(value), [due] { return vitbench::Expectations{due}; }};
}
