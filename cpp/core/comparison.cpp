#include "core/comparison.h"

#include <algorithm>

#include "core/parity.h"

namespace vitbench {
namespace {

Json to_json(const Distance& distance) {
  Json images = Json::array();
  for (const ImageDistance& image : distance.images) {
    images.push_back({{"error", image.error},
                      {"size", image.size},
                      {"true_size", image.true_size},
                      {"cosine", or_null(image.cosine)},
                      {"agreement", or_null(image.agreement)}});
  }
  return {{"rms", distance.rms},
          {"worst", distance.worst},
          {"mismatches", distance.mismatches},
          {"max_abs_error", distance.max_abs_error},
          {"tied_labels", distance.tied_labels},
          {"moved_rows", distance.moved_rows},
          {"images", images}};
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
  const auto distances = measure(values, probes.probes[probe].expected(), probes.scales);
  Json described = Json::array();
  for (std::size_t i = 0; i < values.size(); ++i) {
    described.push_back({{"dtype", std::string(c10::getDtypeNames(values[i].scalar_type()).first)},
                         {"shape", values[i].sizes().vec()},
                         {"distance", distances[i] ? to_json(*distances[i]) : Json()}});
  }
  return described;
}

}  // namespace vitbench
