#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include "core/probes.h"
#include "core/saved.h"
#include "formats/format.h"

namespace vitbench {
namespace {

std::unordered_map<std::string, at::Tensor> read_weights(const std::filesystem::path& file,
                                                         c10::Device device) {
  const auto stored = read_saved(file).toGenericDict();
  std::unordered_map<std::string, at::Tensor> weights;
  for (const auto& entry : stored) weights[entry.key().toStringRef()] = entry.value().toTensor().to(device);
  return weights;
}

class Aoti final : public Subject {
 public:
  // Unless it is single-threaded, a package waits on CUDA events, which a capture forbids. With fewer runners
  // than callers, the callers would wait for each other.
  Aoti(const Job& job, c10::Device device)
      : loader_(std::make_shared<Loader>(job.artifact.string(), job.model_name,
                                         /*run_single_threaded=*/job.cuda_graphs,
                                         /*num_runners=*/job.callers, device.index())),
        input_order_(job.input_order) {
    if (job.weights.empty()) return;
    auto weights = read_weights(job.weights, device);
    loader_->load_constants(weights, /*use_inactive=*/false, /*check_full_update=*/true);
  }

  // A package takes the tensors of its inputs, in order. Every other value was compiled in.
  void bind(const c10::IValue& inputs) override {
    arguments_ = input_order_.empty() ? tensors_of(inputs) : std::vector<at::Tensor>();
    const auto leaves = leaves_of(inputs);
    for (const auto index : input_order_) {
      if (leaves.at(index).isTensor()) arguments_.push_back(leaves[index].toTensor());
    }
  }

  void call() override {
    returned_.clear();
    returned_ = loader_->run(arguments_);
  }

  std::vector<Output> outputs() const override {
    std::vector<Output> outputs;
    for (const auto& tensor : returned_) {
      if (tensor.defined()) outputs.push_back({"", tensor});
    }
    return outputs;
  }

  std::optional<std::int64_t> self_allocated_bytes(c10::Device device) override {
    std::int64_t bytes = 0;
    try {
      for (const auto& [name, weight] :
           loader_->get_runner()->extract_constants_map(/*use_inactive=*/false)) {
        if (weight.device().type() == device.type()) bytes += weight.numel() * weight.element_size();
      }
    } catch (const std::exception&) {
      return std::nullopt;  // A package from an older torch does not list them.
    }
    return bytes;
  }

  std::unique_ptr<Subject> for_another_caller() const override { return std::make_unique<Aoti>(*this); }

 private:
  using Loader = torch::inductor::AOTIModelPackageLoader;

  const std::shared_ptr<Loader> loader_;
  const std::vector<std::size_t> input_order_;
  std::vector<at::Tensor> arguments_;
  std::vector<at::Tensor> returned_;
};

}  // namespace
}  // namespace vitbench

vitbench::Subject* vitbench_load(const vitbench::Job& job, c10::Device device) {
  return new vitbench::Aoti(job, device);
}
