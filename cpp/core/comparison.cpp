#include "core/comparison.h"

#include <algorithm>
#include <fstream>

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
          {"provisional", distance.provisional},
          {"images", images}};
}

}  // namespace

std::vector<Output> in_order(const std::vector<Output>& outputs, const std::vector<std::string>& names) {
  std::vector<Output> by_name;
  for (const auto& name : names) {
    const auto match = std::ranges::find(outputs, name, &Output::name);
    if (match != outputs.end()) by_name.push_back(*match);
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

Json keep_if_provisional(const std::vector<Output>& outputs, const Json& described, const Job& job,
                         std::size_t number) {
  const auto is_beyond = [&](const Json& output) {
    const Json& distance = output["distance"];
    if (distance.is_null() || !distance["provisional"].get<bool>()) return false;
    return distance["rms"] > job.keeps_beyond[0] || distance["worst"] > job.keeps_beyond[1] ||
           distance["mismatches"] > 0;
  };
  if (job.kept_answers.empty() || std::ranges::none_of(described, is_beyond)) return nullptr;
  const std::string path = job.kept_answers / std::to_string(number);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto values = as_reals(outputs[i].value).cpu().contiguous();
    std::ofstream file;
    file.exceptions(std::ios::failbit | std::ios::badbit);
    file.open(path + "." + std::to_string(i), std::ios::binary);
    file.write(static_cast<const char*>(values.const_data_ptr()), values.nbytes());
    file.close();
  }
  return path;
}

}  // namespace vitbench
