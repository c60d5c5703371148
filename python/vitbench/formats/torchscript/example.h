#include <torch/csrc/jit/serialization/import.h>

class Model {
 public:
  Model(const std::filesystem::path& folder, const char* file, c10::Device device, const Calling& calling)
      : module_(torch::jit::load((folder / file).string(),
                                 calling.move_to_device ? std::optional(device) : std::nullopt)),
        device_(device) {}

  c10::IValue operator()(const c10::IValue& arguments) {
    const auto forward = module_.get_method("forward");
    const auto& parameters = forward.function().getSchema().arguments();  // The first is `self`.
    auto values = arguments.toTupleRef().elements().vec();
    values.resize(std::min(values.size(), parameters.size() - 1));
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = typed(values[i], parameters.at(i + 1).type());
    return forward(values);
  }

 private:
  // On the device, and in the types that the schema names: containers come from pairs.pt untyped.
  c10::IValue typed(const c10::IValue& value, const c10::TypePtr& type) const {
    if (value.isTensor()) return value.toTensor().to(device_);
    if (value.isNone() || value.isString()) return value;
    if (const auto optional = type->cast<c10::OptionalType>()) return typed(value, optional->getElementType());
    if (value.isScalar()) {
      const auto number = value.toScalar();
      if (type->cast<c10::TensorType>()) return at::scalar_tensor(number, number.type());  // As a trace has it.
      return type->cast<c10::FloatType>() ? c10::IValue(number.toDouble()) : value;
    }
    if (const auto dict = type->cast<c10::DictType>()) {
      c10::impl::GenericDict items(dict->getKeyType(), dict->getValueType());
      for (const auto& entry : value.toGenericDict()) {
        items.insert(entry.key(), typed(entry.value(), dict->getValueType()));
      }
      return items;
    }
    auto items = value.isTuple() ? value.toTupleRef().elements().vec() : value.toListRef().vec();
    if (const auto list = type->cast<c10::ListType>()) {
      c10::impl::GenericList own(list->getElementType());
      for (const auto& item : items) own.push_back(typed(item, list->getElementType()));
      return own;
    }
    for (std::size_t i = 0; i < items.size(); ++i) items[i] = typed(items[i], type->containedType(i));
    return c10::ivalue::Tuple::create(std::move(items));
  }

  torch::jit::Module module_;
  c10::Device device_;
};
