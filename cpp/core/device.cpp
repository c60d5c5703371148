#include "core/device.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace vitbench {
namespace {

c10::Device initialised(const std::string& name) {
  c10::Device device(name);
  if (device.is_cpu()) return device;
  at::globalContext().lazyInitDevice(device.type());
  if (!device.has_index()) device.set_index(0);
  return device;
}

}  // namespace

TorchDevice::TorchDevice(const std::string& name) : id_(initialised(name)), guard_(id_) {}

void TorchDevice::configure(int threads, bool tf32) const {
  at::set_num_threads(threads);
  // A float32 artifact obeys the flags of the process that loads it, and cuDNN's is on by default.
  at::globalContext().setFloat32MatmulPrecision("highest");
  at::globalContext().setAllowTF32CuBLAS(tf32);
  at::globalContext().setAllowTF32CuDNN(tf32);
}

void TorchDevice::synchronize() {
  // The whole device, not one stream: a model may leave work on a stream of its own.
  if (!id_.is_cpu()) c10::impl::VirtualGuardImpl(id_.type()).synchronizeDevice(id_.index());
}

}  // namespace vitbench
