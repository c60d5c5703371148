#include "core/aoti.h"

#include <ATen/core/ivalue.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

namespace vitbench {
namespace {

// A package takes the tensors of its inputs, in order. Every other value was compiled in.
void collect_tensors(const c10::IValue& value, std::vector<at::Tensor>& tensors) {
  if (value.isTensor()) {
    tensors.push_back(value.toTensor());
  } else if (value.isTuple()) {
    for (const auto& item : value.toTupleRef().elements()) collect_tensors(item, tensors);
  } else if (value.isList()) {
    for (const auto& item : value.toListRef()) collect_tensors(item, tensors);
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) collect_tensors(entry.value(), tensors);
  }
}

class Aoti final : public Subject {
 public:
  Aoti(const std::filesystem::path& file, c10::Device device)
      : loader_(file.string(), "model", /*run_single_threaded=*/false, /*num_runners=*/1, device.index()) {}

  void bind(const c10::IValue& inputs) override {
    arguments_.clear();
    collect_tensors(inputs, arguments_);
  }

  void call() override {
    returned_.clear();
    returned_ = loader_.run(arguments_);
  }

  std::vector<Output> outputs() const override {
    std::vector<Output> outputs;
    for (const auto& tensor : returned_) {
      if (tensor.defined()) outputs.push_back({"", tensor});
    }
    return outputs;
  }

 private:
  torch::inductor::AOTIModelPackageLoader loader_;
  std::vector<at::Tensor> arguments_;
  std::vector<at::Tensor> returned_;
};

}  // namespace

std::unique_ptr<Subject> load_aoti(const std::filesystem::path& file, c10::Device device) {
  return std::make_unique<Aoti>(file, device);
}

}  // namespace vitbench
