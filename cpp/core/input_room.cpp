#include "core/input_room.h"

#include <algorithm>

namespace vitbench {
namespace {

// From its first value to its last, with any gaps.
std::int64_t spanned_values(const at::Tensor& tensor) {
  std::int64_t last = 0;
  for (std::int64_t i = 0; i < tensor.dim(); ++i) last += (tensor.size(i) - 1) * tensor.stride(i);
  return std::max(tensor.numel(), last + 1);
}

}  // namespace

InputRoom::InputRoom(const Probes& promised) {
  for (const auto& probe : promised.probes) {
    const auto tensors = tensors_of(probe.inputs);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (i == extents_.size()) extents_.push_back({tensors[i].numel()});
      extents_[i].most_values = std::max(extents_[i].most_values, spanned_values(tensors[i]));
      extents_[i].value_bytes = std::max(extents_[i].value_bytes, tensors[i].element_size());
    }
  }
}

void InputRoom::give_to(const c10::IValue& inputs) const {
  const auto tensors = tensors_of(inputs);
  for (std::size_t i = 0; i < std::min(tensors.size(), extents_.size()); ++i) {
    const at::Tensor& tensor = tensors[i];
    const std::int64_t own_bytes = tensor.element_size();
    const std::int64_t bytes = std::max(extents_[i].most_values, spanned_values(tensor)) *
                               std::max(extents_[i].value_bytes, own_bytes);
    const auto room = tensor.new_zeros({(bytes + own_bytes - 1) / own_bytes});
    tensor.set_(room.as_strided(tensor.sizes(), tensor.strides()).copy_(tensor));
  }
}

bool InputRoom::fall_short(const c10::IValue& inputs) const {
  const auto tensors = tensors_of(inputs);
  for (std::size_t i = 0; i < std::min(tensors.size(), extents_.size()); ++i) {
    if (tensors[i].numel() < extents_[i].timed_values) return true;
  }
  return false;
}

}  // namespace vitbench
