#include "core/watched.h"

#include <algorithm>

#include "core/comparison.h"
#include "core/side_effects.h"

namespace vitbench {
namespace {

constexpr std::int64_t kMostSlots = 64, kSlotBytes = 4 << 20;

// Every figure of an answer by which it may be judged, so that a higher one is worse.
std::map<std::string, double> measures_of(const Json& outputs) {
  std::map<std::string, double> measures;
  std::string form;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    form += outputs[i]["dtype"].dump() + outputs[i]["shape"].dump();
    const Json& distance = outputs[i]["distance"];
    if (distance.is_null()) continue;
    const auto add = [&](const char* name, double value) {
      auto& most = measures.try_emplace(std::to_string(i) + name, value).first->second;
      most = std::max(most, value);
    };
    for (const char* name : {"rms", "worst", "mismatches"}) add(name, distance[name]);
    for (const Json& image : distance["images"]) {
      add("error", image["error"]);
      for (const char* name : {"cosine", "agreement"}) {
        if (!image[name].is_null()) add(name, -image[name].get<double>());
      }
    }
  }
  measures[form] = 0;
  return measures;
}

}  // namespace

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
    for (const auto& [name, value] : outputs) {
      first_.push_back({name, as_reals(value).clone(at::MemoryFormat::Contiguous)});
      bytes += value.nbytes();
    }
    slots_ = std::clamp<std::int64_t>(kSlotBytes / bytes, 1, kMostSlots);
    return keep_if_worst(first_);
  }
  const auto all = [&](const auto& holds) {
    return std::ranges::equal(outputs, first_, [&](const Output& output, const Output& first) {
      return holds(as_reals(output.value), first.value);
    });
  };
  const bool has_its_form = all([](const auto& output, const auto& first) {
    return output.sizes() == first.sizes() && output.scalar_type() == first.scalar_type();
  });
  if (has_its_form && !device_id_.is_cpu()) {
    for (std::size_t i = pending_.size(); i < first_.size(); ++i) {
      pending_.push_back(first_[i].value.unsqueeze(0).repeat_interleave(slots_, 0));
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) pending_[i][filled_].copy_(as_reals(outputs[i].value));
    if (++filled_ == slots_) fold();
  } else if (!has_its_form || !all(same_bits)) {
    ++differing_;
    keep_if_worst(outputs);
  }
}

// Only an answer that differs from the first is read back from the device.
void Watched::fold() {
  at::Tensor differs;
  for (std::size_t i = 0; i < first_.size(); ++i) {
    const auto& first = first_[i].value;
    const auto slot_differs =
        pending_[i].narrow(0, 0, filled_).ne(first).reshape({filled_, first.numel()}).any(1).cpu();
    differs = differs.defined() ? differs.logical_or(slot_differs) : slot_differs;
  }
  for (std::int64_t slot = 0; differs.defined() && slot < filled_; ++slot) {
    if (!differs[slot].item<bool>()) continue;
    std::vector<Output> answer;
    for (std::size_t i = 0; i < first_.size(); ++i) answer.push_back({first_[i].name, pending_[i][slot]});
    ++differing_;
    keep_if_worst(answer);
  }
  filled_ = 0;
}

void Watched::keep_if_worst(const std::vector<Output>& outputs) {
  const Json described = describe(outputs, probes_, 0);
  for (const auto& [name, value] : measures_of(described)) {
    const auto [kept, is_new] = worst_.try_emplace(name, value, described);
    if (!is_new && value > kept->second.first) kept->second = {value, described};
  }
}

Watched::Summary Watched::summary() {
  if (filled_ > 0) fold();
  Summary summary{calls_, differing_, {}, changed_inputs(bound_, probes_.probes[0].inputs)};
  for (const auto& [name, kept] : worst_) {
    if (std::ranges::count(summary.worst, kept.second) == 0) summary.worst.push_back(kept.second);
  }
  return summary;
}

}  // namespace vitbench
