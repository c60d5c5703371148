// Runs each CUDA operator as its CPU kernel, on the same bytes: the simulated card's memory is the host's.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/matmul.h>
#include <torch/library.h>

#include <iostream>
#include <set>

#include "stream.h"

namespace {

using Values = std::vector<c10::IValue>;

// These launch no kernel, so libtorch's own work.
const std::set<std::string> kLeftAlone{"aten::empty",
                                       "aten::empty_strided",
                                       "aten::resize_",
                                       "aten::set_",
                                       "aten::is_set_to",
                                       "aten::is_pinned",
                                       "aten::_fused_sdp_choice",
                                       "aten::_local_scalar_dense",
                                       "aten::record_stream",
                                       "aten::_efficientzerotensor"};
// These have no CUDA kernel of their own, and would choose one of cuDNN's or the like.
const std::set<std::string> kReplacedWhole{"aten::copy_", "aten::_convolution",
                                           "aten::_batch_norm_impl_index",
                                           "aten::scaled_dot_product_attention"};
const std::set<std::string> kMayMixDevices{"aten::copy_", "aten::index", "aten::_index_put_impl_"};

// Replaces each tensor, in lists too.
c10::IValue mapped(const c10::IValue& value, const std::function<at::Tensor(const at::Tensor&)>& change) {
  if (value.isTensor() && value.toTensor().defined()) return change(value.toTensor());
  if (!value.isList()) return value;
  auto list = value.toList().copy();
  for (std::size_t i = 0; i < list.size(); ++i) list.set(i, mapped(list.get(i), change));
  return list;
}

std::vector<at::Tensor> tensors_in(const Values& values) {
  std::vector<at::Tensor> tensors;
  for (const auto& value : values)
    mapped(value, [&](const at::Tensor& t) { return tensors.emplace_back(t); });
  return tensors;
}

// It does not own the bytes. So a graph that holds it knows only an address, as a real graph does.
at::Tensor cpu_view(const at::Tensor& tensor) {
  if (!tensor.is_cuda()) return tensor;
  const auto options = tensor.options().device(at::kCPU);
  if (tensor.numel() == 0) return at::empty(tensor.sizes(), options);
  return at::from_blob(const_cast<void*>(tensor.const_data_ptr()), tensor.sizes(), tensor.strides(), options);
}

void wait_for_device() {
  TORCH_CHECK(simulated::wait_for_device(), "CUDA error: operation not permitted when stream is capturing");
}

// Refuses what a GPU would: tensors on several devices, and a transfer inside a capture.
c10::Device device_of_call(const c10::OperatorHandle& op, const Values& given) {
  c10::Device device(at::kCUDA);
  std::set<std::string> places;
  for (const auto& tensor : tensors_in(given)) {
    if (tensor.is_cuda()) device = tensor.device();
    if (tensor.is_cuda() || tensor.dim() > 0 || op.schema().name() == "aten::copy_") {
      places.insert(tensor.device().str());
    }
  }
  for (const auto& value : given) {
    if (value.isDevice()) device = value.toDevice();
  }
  TORCH_CHECK(places.size() < 2 || kMayMixDevices.contains(op.schema().name()),
              "Expected all tensors to be on the same device, but found at least two devices, ",
              *places.rbegin(), " and ", *places.begin(), "!");
  const bool sized_by_data = op.hasTag(at::Tag::dynamic_output_shape) && op.schema().name() != "aten::index";
  if (places.contains("cpu") || sized_by_data || op.hasTag(at::Tag::data_dependent_output)) wait_for_device();
  return device;
}

Values called(const c10::OperatorHandle& op, Values arguments) {
  const c10::impl::ExcludeDispatchKeyGuard no_autograd(c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  try {
    op.callBoxed(&arguments);
  } catch (const c10::Error& error) {
    // A CPU kernel raises at a bad index, where a GPU's fails an assertion.
    const std::string message = error.what_without_backtrace();
    if (message.find("out of bounds") == message.npos && message.find("out of range") == message.npos) throw;
    simulate_device_assert();
    TORCH_CHECK(false, "CUDA error: device-side assert triggered");
  }
  return arguments;
}

// The argument that a result is, as with `out=` and in-place operators.
const c10::IValue* written_argument(const c10::FunctionSchema& schema, std::size_t result,
                                    const Values& given) {
  const auto* const alias = schema.returns()[result].alias_info();
  for (std::size_t i = 0; alias != nullptr && i < given.size(); ++i) {
    const auto* const own = schema.arguments()[i].alias_info();
    if (own != nullptr && *own == *alias) return &given[i];
  }
  return nullptr;
}

void copy_results(const Values& results, const std::vector<at::Tensor>& targets) {
  auto target = targets.begin();
  for (const auto& result : tensors_in(results)) {
    if (result.const_data_ptr() != target->const_data_ptr()) target->copy_(result);
    ++target;
  }
}

void run_on_cpu(const c10::OperatorHandle& op, Values* stack) {
  const Values given = torch::jit::pop(*stack, op.schema().arguments().size());
  const c10::Device device = device_of_call(op, given);
  Values arguments;
  for (const auto& value : given) {
    arguments.push_back(value.isDevice() ? c10::Device(at::kCPU) : mapped(value, cpu_view));
  }

  const Values results = called(op, arguments);
  std::vector<at::Tensor> targets;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const auto* const written = written_argument(op.schema(), i, given);
    stack->push_back(mapped(results[i], [&](const at::Tensor& result) {
      const auto options = result.options().device(device);
      auto out = written ? written->toTensor() : at::empty_strided(result.sizes(), result.strides(), options);
      if (out.sizes() != result.sizes()) out.resize_(result.sizes());
      targets.push_back(cpu_view(out));
      return out;
    }));
  }
  copy_results(results, targets);
  if (simulated::is_capturing())
    simulated::add_to_graph([=] { copy_results(called(op, arguments), targets); });
}

// Left to libtorch, it would launch kernels that do nothing, and give wrong numbers in silence.
void refuse(const c10::OperatorHandle& op, Values*) {
  TORCH_CHECK(false, "The simulated GPU cannot run ", op.schema().name(), ", which has no CPU kernel.");
}

bool is_view(const c10::FunctionSchema& schema) {
  const auto* const alias = schema.returns().empty() ? nullptr : schema.returns()[0].alias_info();
  return alias != nullptr && !alias->isWrite();
}

// An AOTI package takes an error for a code, and finds its cause in the output.
int for_aoti(const std::function<void()>& work) {
  try {
    work();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "Exception in aoti_torch: " << error.what() << "\n";
    return 1;
  }
}

}  // namespace

extern "C" {

void register_operators() {
  struct : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } about_overriding;
  const c10::WarningUtils::WarningHandlerGuard silence(&about_overriding);

  auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, __LINE__);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::") || kLeftAlone.contains(name.name) || is_view(op->schema()))
      continue;
    const bool whole = kReplacedWhole.contains(name.name);
    if (!whole && !op->hasKernelForDispatchKey(c10::DispatchKey::CUDA)) continue;
    const bool runs = whole || op->hasComputedKernelForDispatchKey(c10::DispatchKey::CPU);
    library.impl(c10::toString(name).c_str(), runs ? torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>()
                                                   : torch::CppFunction::makeFromBoxedFunction<&refuse>());
  }
}

int simulated_matmul(at::Tensor* out, at::Tensor* a, at::Tensor* b) {
  return for_aoti([&] { at::matmul_out(*out, *a, *b); });
}

int simulated_addmm(at::Tensor* out, at::Tensor* bias, at::Tensor* a, at::Tensor* b, double beta,
                    double alpha) {
  return for_aoti([&] { at::addmm_out(*out, *bias, *a, *b, beta, alpha); });
}

int simulated_empty_like(at::Tensor* tensor, at::Tensor** result) {
  return for_aoti([&] { *result = new at::Tensor(at::empty_like(*tensor)); });
}
}
