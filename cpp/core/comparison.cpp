#include "core/comparison.h"

#include <algorithm>

#include "core/parity.h"

namespace vitbench {
namespace {

Json to_json(const Distance& distance) {
  Json bands = Json::array();
  for (const Band& band : distance.bands) {
    bands.push_back({{"exponent", band.exponent},
                     {"values", band.values},
                     {"inexact", band.inexact},
                     {"size", band.size},
                     {"error", band.error},
                     {"peak_error", band.peak_error}});
  }
  Json images = Json::array();
  for (const ImageDistance& image : distance.images) {
    images.push_back({{"cosine", or_null(image.cosine)},
                      {"size_ratio", or_null(image.size_ratio)},
                      {"top_class", or_null(image.top_class)}});
  }
  return {{"error", distance.error},
          {"peak_error", distance.peak_error},
          {"max_abs_error", distance.max_abs_error},
          {"cosine", or_null(distance.cosine)},
          {"top1_agreement", or_null(distance.top1_agreement)},
          {"mismatches", distance.mismatches},
          {"bands", bands},
          {"images", images}};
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

std::vector<Output> in_order(const std::vector<Output>& outputs, const std::vector<std::string>& names) {
  std::vector<Output> by_name;
  for (const auto& name : names) {
    const auto found = std::ranges::find(outputs, name, &Output::name);
    if (found != outputs.end()) by_name.push_back(*found);
  }
  return by_name.size() == outputs.size() && outputs.size() == names.size() ? by_name : outputs;
}

at::Tensor as_reals(const at::Tensor& value) {
  if (!value.is_complex()) return value;
  return value.resolve_conj().contiguous().unsqueeze(-1).view(c10::toRealValueType(value.scalar_type()));
}

Json describe(const std::vector<Output>& outputs, const Probes& probes, std::size_t probe) {
  std::vector<at::Tensor> values;
  for (const auto& output : in_order(outputs, probes.names)) values.push_back(as_reals(output.value));
  return against_truth(values, probes.probes[probe], probes.scales, true);
}

Json describe_eager(const Probes& probes, std::size_t answered, std::size_t probe) {
  return against_truth(probes.probes[answered].eager, probes.probes[probe], probes.scales, false);
}

}  // namespace vitbench
