#pragma once

#include <cstddef>
#include <vector>

#include "core/probes.h"
#include "core/subject.h"

// What a call does besides answering. Tensors are counted in the order in which they are nested.
namespace vitbench {

// Whether two tensors, on any devices, have the same shape, dtype and bits.
bool same_bits(const at::Tensor& one, const at::Tensor& other);

// The tensors of `passed` that no longer are what `original` holds.
std::vector<std::size_t> changed_inputs(const c10::IValue& passed, const c10::IValue& original);

// The outputs that lie in the memory of an input.
std::vector<std::size_t> views_of_inputs(const std::vector<Output>& outputs, const c10::IValue& passed);

// An answer, kept as its caller would keep it, beside a copy.
class KeptAnswer {
 public:
  explicit KeptAnswer(const std::vector<Output>& outputs);
  // Adds the outputs that have changed since.
  void add_overwritten(std::vector<std::size_t>& outputs) const;

 private:
  std::vector<at::Tensor> kept_, copies_;
};

}  // namespace vitbench
