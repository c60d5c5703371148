#include "core/watched.h"

#include <algorithm>

#include "core/comparison.h"
#include "core/side_effects.h"

namespace vitbench {
namespace {

constexpr std::int64_t kMostSlots = 64, kSlotBytes = 4 << 20;

}  // namespace

Extremes::Extremes(const at::Tensor& first, std::int64_t slots)
    : first_(first.clone(at::MemoryFormat::Contiguous)), lowest_(first_.clone()), highest_(first_.clone()) {
  auto sizes = first_.sizes().vec();
  sizes.insert(sizes.begin(), slots);
  pending_ = first_.new_empty(sizes);
  slots_ = pending_.unbind();
}

bool Extremes::has_the_form_of(const at::Tensor& value) const {
  return value.sizes() == first_.sizes() && value.scalar_type() == first_.scalar_type();
}

at::Tensor Extremes::fold(std::int64_t filled) {
  const auto answers = pending_.narrow(0, 0, filled);
  // These carry a NaN through.
  lowest_.copy_(lowest_.minimum(answers.amin(0)));
  highest_.copy_(highest_.maximum(answers.amax(0)));
  return answers.ne(first_).reshape({filled, first_.numel()}).any(1);
}

at::Tensor Extremes::furthest_from(const at::Tensor& truth) const {
  const auto lowest = lowest_.cpu(), highest = highest_.cpu();
  if (truth.sizes() != lowest.sizes()) return lowest;
  const auto away = [&](const at::Tensor& values) {
    return values.to(at::kDouble).sub(truth.to(at::kDouble)).abs().masked_fill(values.eq(truth), 0);
  };
  return lowest.where(away(lowest).gt(away(highest)), highest);
}

Watched::Watched(Subject& subject, const Probes& probes, Device& device, c10::Device device_id,
                 bool changes_input)
    : subject_(subject),
      probes_(probes),
      device_(device),
      device_id_(device_id),
      changes_input_(changes_input),
      bound_(copy_to(probes.probes.at(0).inputs, device_id)) {
  if (changes_input) original_ = copy_to(bound_, device_id);
  subject_.bind(bound_);
}

void Watched::after_call() {
  note(subject_.outputs());
  if (changes_input_) subject_.bind(bound_ = copy_to(original_, device_id_));
  device_.synchronize();  // Or the next sample would include this work.
}

void Watched::note(const std::vector<Output>& outputs) {
  if (calls_++ == 0) {
    std::int64_t bytes = 1;
    for (const auto& output : outputs) bytes += output.value.nbytes();
    slots_ = std::clamp<std::int64_t>(kSlotBytes / bytes, 1, kMostSlots);
    for (const auto& [name, value] : outputs) {
      names_.push_back(name);
      extremes_.emplace_back(as_reals(value), slots_);
    }
    return;
  }
  const auto all = [&](const auto& holds) {
    return std::ranges::equal(outputs, extremes_, [&](const Output& output, const Extremes& extremes) {
      return holds(as_reals(output.value), extremes);
    });
  };
  if (!all([](const auto& value, const auto& extremes) { return extremes.has_the_form_of(value); })) {
    other_form_ = outputs;
    return;
  }
  if (all([](const auto& value, const auto& seen) {
        return value.is_cpu() && same_bits(value, seen.first());
      }))
    return;
  for (std::size_t i = 0; i < outputs.size(); ++i) extremes_[i].put(filled_, as_reals(outputs[i].value));
  if (++filled_ == slots_) fold();
}

void Watched::fold() {
  at::Tensor differs;
  for (auto& extremes : extremes_) {
    const auto own = extremes.fold(filled_).to(device_id_, at::kBool, /*non_blocking=*/true);
    differs = differs.defined() ? differs.logical_or(own) : own;
  }
  differing_ = differing_.defined() ? differing_.add(differs.sum()) : differs.sum();
  filled_ = 0;
}

Watched::Summary Watched::summary() {
  if (filled_ > 0) fold();
  const Probe& probe = probes_.probes[0];
  Summary summary{calls_,
                  differing_.defined() ? differing_.item<std::int64_t>() : 0,
                  {},
                  changed_inputs(bound_, probe.inputs)};
  if (other_form_) {
    summary.worst = *other_form_;
    return summary;
  }
  std::vector<Output> firsts;
  for (std::size_t i = 0; i < extremes_.size(); ++i) firsts.push_back({names_[i], extremes_[i].first()});
  summary.worst = in_order(firsts, probes_.names);
  for (std::size_t i = 0; i < std::min(summary.worst.size(), probe.truth.size()); ++i) {
    auto& value = summary.worst[i].value;
    const auto own =
        std::ranges::find_if(extremes_, [&](const auto& each) { return each.first().is_same(value); });
    value = own->furthest_from(probe.truth[i]);
  }
  return summary;
}

}  // namespace vitbench
