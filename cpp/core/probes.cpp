#include "core/probes.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/jit_type.h>

#include <functional>
#include <stdexcept>

#include "core/saved.h"

namespace vitbench {
namespace {

constexpr std::uintmax_t kMostBytesKept = 4 << 20;

void collect(const c10::IValue& value, std::vector<c10::IValue>& leaves) {
  if (value.isTuple()) {
    for (const auto& item : value.toTupleRef().elements()) collect(item, leaves);
  } else if (value.isList()) {
    for (const auto& item : value.toListRef()) collect(item, leaves);
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) collect(entry.value(), leaves);
  } else {
    leaves.push_back(value);
  }
}

c10::IValue map_tensors(const c10::IValue& inputs,
                        const std::function<at::Tensor(const at::Tensor&)>& function) {
  if (inputs.isTensor()) return function(inputs.toTensor());
  if (inputs.isTuple()) {
    std::vector<c10::IValue> items;
    for (const auto& item : inputs.toTupleRef().elements()) items.push_back(map_tensors(item, function));
    return c10::ivalue::Tuple::create(std::move(items));
  }
  if (inputs.isList()) {
    c10::impl::GenericList items(c10::AnyType::get());
    for (const auto& item : inputs.toListRef()) items.push_back(map_tensors(item, function));
    return items;
  }
  if (inputs.isGenericDict()) {
    c10::impl::GenericDict items(c10::AnyType::get(), c10::AnyType::get());
    for (const auto& entry : inputs.toGenericDict())
      items.insert(entry.key(), map_tensors(entry.value(), function));
    return items;
  }
  return inputs;
}

c10::IValue lowered(const c10::IValue& inputs, const std::string& dtype) {
  if (dtype.empty()) return inputs;
  if (dtype != "float16" && dtype != "bfloat16")
    throw std::invalid_argument("unknown input_dtype '" + dtype + "': use float16 or bfloat16");
  return map_tensors(inputs, [&](const at::Tensor& tensor) {
    return tensor.scalar_type() == at::kFloat ? tensor.to(dtype == "float16" ? at::kHalf : at::kBFloat16)
                                              : tensor;
  });
}

std::function<Expectations()> reader_of(const std::filesystem::path& file) {
  const auto read = [file] {
    const auto saved = read_saved(file).toGenericDict();
    auto expectations = expectations_from(saved.at("outputs"));
    for (auto& expected : expectations) {
      if (expected) expected->provisional = saved.contains("noise_so_far");
    }
    return expectations;
  };
  if (std::filesystem::file_size(file) > kMostBytesKept) return read;
  return [kept = read()] { return kept; };
}

}  // namespace

Probes read_probes(const std::filesystem::path& file, const std::string& input_dtype) {
  const auto stored = read_saved(file).toGenericDict();

  Probes result;
  const c10::IValue names = stored.at("names"), scales = stored.at("scales"), probes = stored.at("probes");
  for (const auto& name : names.toListRef()) result.names.push_back(name.toStringRef());
  for (const auto& scale : scales.toListRef()) result.scales.push_back(scale.toDouble());
  for (const auto& item : probes.toListRef()) {
    const auto probe = item.toGenericDict();
    if (!probe.contains("answers")) {
      throw std::invalid_argument(file.string() +
                                  " is from an earlier vitbench. Use `vitbench run`, or export it again.");
    }
    result.probes.push_back({probe.at("timed_shape").toBool(), lowered(probe.at("inputs"), input_dtype)});
    if (const c10::IValue name = probe.at("answers"); !name.isNone())
      result.probes.back().expected = reader_of(file.parent_path() / name.toStringRef());
  }
  return result;
}

c10::IValue copy_to(const c10::IValue& inputs, c10::Device device) {
  return map_tensors(inputs, [&](const at::Tensor& tensor) {
    return tensor.to(device, tensor.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
  });
}

std::vector<c10::IValue> leaves_of(const c10::IValue& inputs) {
  std::vector<c10::IValue> leaves;
  collect(inputs, leaves);
  return leaves;
}

std::vector<at::Tensor> tensors_of(const c10::IValue& inputs) {
  std::vector<at::Tensor> tensors;
  for (const auto& leaf : leaves_of(inputs)) {
    if (leaf.isTensor()) tensors.push_back(leaf.toTensor());
  }
  return tensors;
}

}  // namespace vitbench
