#include "core/job.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace vitbench {
namespace {

Mode parse_mode(const std::string& name) {
  if (name == "load") return Mode::kLoad;
  if (name == "check") return Mode::kCheck;
  if (name == "time") return Mode::kTime;
  if (name == "hazards") return Mode::kHazards;
  if (name == "serve") return Mode::kServe;
  throw std::invalid_argument("unknown mode '" + name + "': use load, check, time, hazards or serve");
}

std::size_t count_of(const std::string& key, const nlohmann::json& value, int least) {
  if (value.is_number_integer() && value >= least) return value;
  throw std::invalid_argument("'" + key + "' must be a whole number of at least " + std::to_string(least));
}

}  // namespace

Job read_job(const std::filesystem::path& file) {
  std::ifstream stream(file);
  if (!stream) throw std::invalid_argument("the file cannot be read");
  const auto json = nlohmann::json::parse(stream);
  const auto path = [&](const nlohmann::json& value) {
    return file.parent_path() / value.get<std::string>();
  };

  Job job;
  for (const auto& [key, value] : json.items()) {
    if (value.is_null()) continue;
    // clang-format off
    if (key == "format") job.format = value;
    else if (key == "artifact") job.artifact = path(value);
    else if (key == "probes") job.probes = path(value);
    else if (key == "device") job.device = value;
    else if (key == "threads") job.threads = value;
    else if (key == "tf32") job.tf32 = value;
    else if (key == "input_dtype") job.input_dtype = value;
    else if (key == "stateful") job.stateful = value;
    else if (key == "brief") job.brief = value;
    else if (key == "cuda_graphs") job.cuda_graphs = value;
    else if (key == "move_to_device") job.move_to_device = value;
    else if (key == "model_name") job.model_name = value;
    else if (key == "input_order") value.get_to(job.input_order);
    else if (key == "weights") job.weights = path(value);
    else if (key == "mode") job.mode = parse_mode(value);
    else if (key == "first_probe") job.first_probe = value;
    else if (key == "promised_probes") job.promised_probes = path(value);
    else if (key == "trusts_inputs") job.trusts_inputs = value;
    else if (key == "compiles") job.compiles = value;
    else if (key == "waits_to_load") job.waits_to_load = value;
    else if (key == "callers") job.callers = count_of(key, value, 1);
    else if (key == "calls_alone") job.calls_alone = count_of(key, value, 0);
    else if (key == "calls_at_other_shapes") job.calls_at_other_shapes = count_of(key, value, 1);
    else if (key == "all_outputs") value.get_to(job.all_outputs);
    else if (key == "kept_outputs") value.get_to(job.kept_outputs);
    else if (key == "kept_answers") job.kept_answers = path(value);
    else if (key == "keeps_beyond") value.get_to(job.keeps_beyond);
    else if (key == "answers") job.answers = path(value);
    else if (key == "control") job.control = path(value);
    else throw std::invalid_argument("unknown key '" + key + "'");
    // clang-format on
  }
  if (job.format.empty() || job.probes.empty())
    throw std::invalid_argument("'format' and 'probes' are required");
  return job;
}

}  // namespace vitbench
