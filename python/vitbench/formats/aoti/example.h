#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

class Model {
 public:
  Model(const std::filesystem::path& folder, const char* file, c10::Device device, const Calling& calling)
      : loader_((folder / file).string(), calling.model_name, /*run_single_threaded=*/false,
                /*num_runners=*/1, device.index()),
        device_(device),
        order_(calling.input_order) {
    if (calling.weights.empty()) return;
    std::unordered_map<std::string, at::Tensor> weights;
    for (const auto& [name, weight] : leaves_of(read_saved(folder / calling.weights))) {
      weights[name] = weight.toTensor().to(device);
    }
    loader_.load_constants(weights, /*use_inactive=*/false, /*check_full_update=*/true);
  }

  // A package takes the tensors among the arguments. Every other value was compiled in.
  c10::IValue operator()(const c10::IValue& arguments) {
    const auto leaves = leaves_of(arguments);
    std::vector<at::Tensor> tensors;
    for (std::size_t i = 0; i < (order_.empty() ? leaves.size() : order_.size()); ++i) {
      const auto& value = leaves.at(order_.empty() ? i : order_[i]).second;
      if (value.isTensor()) tensors.push_back(value.toTensor().to(device_));
    }
    auto outputs = loader_.run(tensors);
    std::erase_if(outputs, [](const at::Tensor& each) { return !each.defined(); });
    return outputs;
  }

 private:
  torch::inductor::AOTIModelPackageLoader loader_;
  c10::Device device_;
  std::vector<std::size_t> order_;
};
