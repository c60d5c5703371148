#include "core/comparison.h"

#include <algorithm>

#include "core/parity.h"

namespace vitbench {
namespace {

Json to_json(const Distance& distance) {
  return {{"error", distance.error},
          {"peak_error", distance.peak_error},
          {"max_abs_error", distance.max_abs_error},
          {"cosine", or_null(distance.cosine)},
          {"top1_agreement", or_null(distance.top1_agreement)},
          {"mismatches", distance.mismatches}};
}

// A file may return a dict in another order than eager does. Complex values count as pairs of reals.
std::vector<at::Tensor> in_order(const std::vector<Output>& outputs, const std::vector<std::string>& names) {
  std::vector<at::Tensor> by_position, by_name;
  for (const auto& output : outputs) {
    const auto& value = output.value;
    by_position.push_back(value.is_complex() ? value.resolve_conj().contiguous().unsqueeze(-1).view(
                                                   c10::toRealValueType(value.scalar_type()))
                                             : value);
  }
  for (const auto& name : names) {
    const auto found = std::ranges::find(outputs, name, &Output::name);
    if (found != outputs.end()) by_name.push_back(by_position[found - outputs.begin()]);
  }
  return by_name.size() == outputs.size() && outputs.size() == names.size() ? by_name : by_position;
}

Json against_truth(const std::vector<at::Tensor>& outputs, const Probe& probe,
                   const std::vector<double>& scales, bool where_eager_is_right) {
  Json described = Json::array();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto& output = outputs[i];
    Json distance;
    if (outputs.size() == probe.truth.size() && output.sizes() == probe.truth[i].sizes()) {
      const auto& truth = probe.truth[i];
      const bool masked =
          where_eager_is_right && !truth.is_floating_point() && probe.eager[i].sizes() == truth.sizes();
      distance = to_json(
          measure(output, truth, scales[i], probe.images, masked ? probe.eager[i].eq(truth) : at::Tensor()));
    }
    described.push_back({{"dtype", std::string(c10::getDtypeNames(output.scalar_type()).first)},
                         {"shape", output.sizes().vec()},
                         {"distance", distance}});
  }
  return described;
}

}  // namespace

Json describe(const std::vector<Output>& outputs, const Probes& probes, std::size_t probe) {
  return against_truth(in_order(outputs, probes.names), probes.probes[probe], probes.scales, true);
}

Json describe_eager(const Probes& probes, std::size_t probe) {
  return against_truth(probes.probes[probe].eager, probes.probes[probe], probes.scales, false);
}

}  // namespace vitbench
