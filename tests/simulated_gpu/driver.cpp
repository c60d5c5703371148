// libcuda.so.1, as far as triton, AOTI packages and TorchScript's fuser use it. Kernels load, and do nothing.
#include <cuda.h>

#include "cards.h"
#include "stream.h"

using namespace simulated;

namespace {

template <class T, class Value>
CUresult give(T* answer, Value value) {
  *answer = value;
  return CUDA_SUCCESS;
}

// For what is opaque to the caller, and only must not be null.
template <class T>
CUresult give_handle(T** handle) {
  static char anything;
  return give(handle, reinterpret_cast<T*>(&anything));
}

CUresult load(CUmodule* module) {
  write_in_journal(current_card(), "kernel_loaded");
  return give_handle(module);
}

}  // namespace

// The label sets the symbol's name, so that the arguments, which cuda.h declares, need not be repeated.
#define DOES_NOTHING(name)                  \
  CUresult ignored_##name() __asm__(#name); \
  CUresult ignored_##name() { return CUDA_SUCCESS; }

DOES_NOTHING(cuInit)
DOES_NOTHING(cuCtxSetCurrent)
DOES_NOTHING(cuCtxSetLimit)
DOES_NOTHING(cuFuncSetAttribute)
DOES_NOTHING(cuFuncSetCacheConfig)
DOES_NOTHING(cuFuncGetParamInfo)
DOES_NOTHING(cuLaunchKernel)
DOES_NOTHING(cuLaunchKernelEx)
DOES_NOTHING(cuModuleUnload)
DOES_NOTHING(cuOccupancyMaxActiveClusters)
DOES_NOTHING(cuPointerGetAttributes)
DOES_NOTHING(cuTensorMapEncodeIm2col)
DOES_NOTHING(cuTensorMapEncodeTiled)

CUresult cuDriverGetVersion(int* version) { return give(version, kCudaVersion); }
CUresult cuGetErrorString(CUresult, const char** text) {
  return give(text, "the simulated driver lacks this");
}
// The real libcudart asks for this first, and so gives up on whatever runtime.cpp leaves to it.
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_FOUND; }

CUresult cuDeviceGetCount(int* count) { return give(count, cards_of_devices().size()); }
CUresult cuDeviceGet(CUdevice* device, int index) { return give(device, index); }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return give(value, 9);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return give(value, 0);
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return give(value, 32);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return give(value, 132);
    default:  // The rest that are asked for are limits and clock rates, and sm_90's shared memory will do.
      return give(value, 227 << 10);
  }
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  return give(active, has_context(cards_of_devices().at(device)));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return give_handle(context); }
CUresult cuCtxGetCurrent(CUcontext* context) { return give_handle(context); }
CUresult cuCtxGetDevice(CUdevice* device) { return give(device, 0); }
CUresult cuCtxGetLimit(size_t* limit, CUlimit) { return give(limit, 0); }

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  return give(status, is_capturing() ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuModuleLoad(CUmodule* module, const char*) { return load(module); }
CUresult cuModuleLoadData(CUmodule* module, const void*) { return load(module); }
CUresult cuModuleLoadDataEx(CUmodule* module, const void*, unsigned, CUjit_option*, void**) {
  return load(module);
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) { return give_handle(function); }

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) return give(value, 1024);
  return give(value, attribute == CU_FUNC_ATTRIBUTE_NUM_REGS ? 32 : 0);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int, size_t) {
  return give(blocks, 1);
}

CUresult cuPointerGetAttribute(void* answer, CUpointer_attribute, CUdeviceptr pointer) {
  return give(static_cast<CUdeviceptr*>(answer), pointer);
}
