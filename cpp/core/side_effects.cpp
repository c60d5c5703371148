#include "core/side_effects.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace vitbench {
namespace {

bool share_memory(const at::Tensor& one, const at::Tensor& other) {
  if (!one.has_storage() || !other.has_storage() || one.numel() == 0) return false;
  const auto first = reinterpret_cast<std::uintptr_t>(one.const_data_ptr());
  const auto start = reinterpret_cast<std::uintptr_t>(other.storage().data());
  return start <= first && first < start + other.storage().nbytes();
}

}  // namespace

bool same_bits(const at::Tensor& one, const at::Tensor& other) {
  if (one.sizes() != other.sizes() || one.scalar_type() != other.scalar_type()) return false;
  const auto plain = [](const at::Tensor& tensor) {
    return tensor.is_cpu() && tensor.is_contiguous() ? tensor : tensor.cpu().contiguous();
  };
  return one.numel() == 0 ||
         std::memcmp(plain(one).const_data_ptr(), plain(other).const_data_ptr(), one.nbytes()) == 0;
}

std::vector<std::size_t> changed_inputs(const c10::IValue& passed, const c10::IValue& original) {
  const auto now = tensors_of(passed), before = tensors_of(original);
  std::vector<std::size_t> changed;
  for (std::size_t i = 0; i < before.size(); ++i) {
    if (i >= now.size() || !same_bits(now[i], before[i])) changed.push_back(i);
  }
  return changed;
}

std::vector<std::size_t> views_of_inputs(const std::vector<Output>& outputs, const c10::IValue& passed) {
  const auto inputs = tensors_of(passed);
  std::vector<std::size_t> views;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto holds_it = [&](const at::Tensor& input) { return share_memory(outputs[i].value, input); };
    if (std::ranges::any_of(inputs, holds_it)) views.push_back(i);
  }
  return views;
}

KeptAnswer::KeptAnswer(const std::vector<Output>& outputs) {
  for (const auto& [name, value] : outputs) {
    kept_.push_back(value);
    copies_.push_back(value.to(at::kCPU, value.scalar_type(), /*non_blocking=*/false, /*copy=*/true));
  }
}

void KeptAnswer::add_overwritten(std::vector<std::size_t>& outputs) const {
  for (std::size_t i = 0; i < kept_.size(); ++i) {
    if (std::ranges::count(outputs, i) == 0 && !same_bits(kept_[i], copies_[i])) outputs.push_back(i);
  }
}

}  // namespace vitbench
