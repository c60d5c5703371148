#include "core/device.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include <type_traits>

#include "core/cuda.h"

namespace vitbench {
namespace {

c10::Device initialised(const std::string& name) {
  c10::Device device(name);
  if (device.is_cpu()) return device;
  at::globalContext().lazyInitDevice(device.type());
  if (!device.has_index()) device.set_index(0);
  return device;
}

auto allocations(c10::Device device) {
  const auto all = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  return c10::getDeviceAllocator(device.type())->getDeviceStats(device.index()).allocated_bytes[all];
}

// The older flags set some of these, and leave the rest to inherit whatever a model's code has set above
// them. torch 2.9 names them with strings, and later releases with enums.
template <typename Backend, typename Op, typename Precision>
void clear_fp32_precisions(void (at::Context::*set)(Backend, Op, Precision)) {
  auto& context = at::globalContext();
  if constexpr (std::is_enum_v<Backend>) {
    for (const auto backend : {Backend::GENERIC, Backend::CUDA, Backend::MKLDNN})
      (context.*set)(backend, Op::ALL, Precision::NONE);
    for (const auto op : {Op::CONV, Op::RNN}) (context.*set)(Backend::MKLDNN, op, Precision::NONE);
  } else {
    for (const auto backend : {"generic", "cuda", "mkldnn"}) (context.*set)(backend, "all", "none");
    for (const auto op : {"conv", "rnn"}) (context.*set)("mkldnn", op, "none");
  }
}

}  // namespace

TorchDevice::TorchDevice(const std::string& name) : id_(initialised(name)), guard_(id_) {}

void TorchDevice::configure(int threads, bool tf32) const {
  at::set_num_threads(threads);
  // A float32 artifact obeys the flags of the process that loads it, and cuDNN's is on by default.
  clear_fp32_precisions(&at::Context::setFloat32Precision);
  at::globalContext().setFloat32MatmulPrecision("highest");
  at::globalContext().setAllowTF32CuBLAS(tf32);
  at::globalContext().setAllowTF32CuDNN(tf32);
}

void TorchDevice::synchronize() {
  // The whole device, not one stream: a model may leave work on a stream of its own.
  if (!id_.is_cpu()) c10::impl::VirtualGuardImpl(id_.type()).synchronizeDevice(id_.index());
}

std::optional<double> TorchDevice::time_us(Callable& subject, double head_start_us) {
  if (id_.is_cpu() || !cuda::stall(head_start_us)) return std::nullopt;
  const auto stream = c10::impl::VirtualGuardImpl(id_.type()).getStream(id_);
  // The default flag would turn their timing off.
  c10::Event start(id_.type(), c10::EventFlag::BACKEND_DEFAULT),
      end(id_.type(), c10::EventFlag::BACKEND_DEFAULT);
  start.record(stream);
  subject.call();
  end.record(stream);
  synchronize();
  return 1000 * start.elapsedTime(end);
}

std::optional<std::int64_t> TorchDevice::allocated_bytes() const {
  return id_.is_cpu() ? std::nullopt : std::optional(allocations(id_).current);
}

std::optional<std::int64_t> TorchDevice::peak_bytes() const {
  return id_.is_cpu() ? std::nullopt : std::optional(allocations(id_).peak);
}

void TorchDevice::forget_peak() const {
  if (!id_.is_cpu()) c10::getDeviceAllocator(id_.type())->resetPeakStats(id_.index());
}

Json TorchDevice::condition() {
  if (id_.is_cpu()) return nullptr;
  try {
    synchronize();
  } catch (const std::exception& error) {
    return {{"error", error.what()}};
  }
  // From the CUDA runtime that libtorch has loaded, so that we need not link it.
  using MemoryInfo = int (*)(std::size_t*, std::size_t*);
  const auto memory_info = reinterpret_cast<MemoryInfo>(dlsym(RTLD_DEFAULT, "cudaMemGetInfo"));
  std::size_t free_bytes = 0, total_bytes = 0;
  if (memory_info == nullptr || memory_info(&free_bytes, &total_bytes) != 0) return nullptr;
  return {{"free_bytes", free_bytes}, {"total_bytes", total_bytes}};
}

}  // namespace vitbench
