#include <ATen/ops/scalar_tensor.h>
#include <torch/csrc/jit/serialization/import.h>

#include "formats/format.h"

namespace vitbench {
namespace {

std::vector<c10::IValue> items_of(const c10::IValue& sequence) {
  return sequence.isTuple() ? sequence.toTupleRef().elements().vec() : sequence.toListRef().vec();
}

// Containers arrive from the probe file untyped, and TorchScript wants those that its schema names.
c10::IValue typed(const c10::IValue& value, const c10::TypePtr& type) {
  if (const auto optional = type->cast<c10::OptionalType>(); optional && !value.isNone()) {
    return typed(value, optional->getElementType());
  }
  const bool sequence = value.isList() || value.isTuple();
  if (const auto list = type->cast<c10::ListType>(); list && sequence) {
    c10::impl::GenericList items(list->getElementType());
    for (const auto& item : items_of(value)) items.push_back(typed(item, list->getElementType()));
    return items;
  }
  if (const auto tuple = type->cast<c10::TupleType>(); tuple && sequence) {
    auto items = items_of(value);
    for (std::size_t i = 0; i < std::min(items.size(), tuple->elements().size()); ++i) {
      items[i] = typed(items[i], tuple->elements()[i]);
    }
    return c10::ivalue::Tuple::create(std::move(items));
  }
  if (const auto dict = type->cast<c10::DictType>(); dict && value.isGenericDict()) {
    c10::impl::GenericDict items(dict->getKeyType(), dict->getValueType());
    for (const auto& entry : value.toGenericDict()) {
      items.insert(entry.key(), typed(entry.value(), dict->getValueType()));
    }
    return items;
  }
  if (value.isInt() && type->kind() == c10::TypeKind::FloatType) return static_cast<double>(value.toInt());
  // Tracing turns a number into a tensor.
  if (value.isScalar() && type->kind() == c10::TypeKind::TensorType) {
    return at::scalar_tensor(value.toScalar(), value.toScalar().type());
  }
  return value;
}

void flatten(const c10::IValue& value, const std::string& name, std::vector<Output>& outputs) {
  const auto inside = [&](const std::string& key) { return name.empty() ? key : name + "." + key; };
  if (value.isTensor()) {
    outputs.push_back({name, value.toTensor()});
  } else if (value.isScalar()) {
    outputs.push_back({name, at::scalar_tensor(value.toScalar(), value.toScalar().type())});
  } else if (value.isList() || value.isTuple()) {
    std::size_t index = 0;
    for (const auto& item : items_of(value)) flatten(item, inside(std::to_string(index++)), outputs);
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      const auto& key = entry.key();
      flatten(entry.value(), inside(key.isString() ? key.toStringRef() : c10::str(key)), outputs);
    }
  }
}

class TorchScript final : public Subject {
 public:
  TorchScript(const std::filesystem::path& file, std::optional<c10::Device> device)
      : module_(torch::jit::load(file.string(), device)), forward_(module_.get_method("forward")) {}

  void bind(const c10::IValue& inputs) override {
    const auto& parameters = forward_.function().getSchema().arguments();  // The first is `self`.
    arguments_ = items_of(inputs);
    // A file that lacks the last arguments goes without them. Its answers show whether they matter.
    arguments_.resize(std::min(arguments_.size(), parameters.size() - 1));
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      arguments_[i] = typed(arguments_[i], parameters[i + 1].type());
    }
  }

  void call() override {
    returned_ = c10::IValue();
    returned_ = forward_(arguments_);
  }

  std::vector<Output> outputs() const override {
    std::vector<Output> outputs;
    flatten(returned_, "", outputs);
    return outputs;
  }

  // A copy of a module is another handle to the same one.
  std::unique_ptr<Subject> for_another_caller() const override {
    return std::make_unique<TorchScript>(*this);
  }

 private:
  torch::jit::Module module_;
  torch::jit::Method forward_;
  std::vector<c10::IValue> arguments_;
  c10::IValue returned_;
};

}  // namespace
}  // namespace vitbench

vitbench::Subject* vitbench_load(const vitbench::Job& job, c10::Device device) {
  // A device moves every tensor, and so too the numbers that a trace keeps on the CPU to work out shapes.
  return new vitbench::TorchScript(job.artifact, job.move_to_device ? std::optional(device) : std::nullopt);
}
