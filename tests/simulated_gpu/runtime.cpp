// The calls that libtorch makes to the CUDA runtime. Preloaded, these take the place of libcudart's.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "cards.h"
#include "stream.h"

using namespace simulated;

struct CUevent_st {
  bool is_timed;
  std::chrono::steady_clock::time_point recorded;
};
struct CUgraph_st {
  std::vector<std::function<void()>> nodes;
};
struct CUgraphExec_st : CUgraph_st {};

namespace {

constexpr std::size_t kAlignment = 512;

struct Allocation {
  int device;
  std::size_t bytes;
};
// Never destroyed, because libtorch frees memory while the process exits.
auto& allocations = *new std::map<const char*, Allocation>;
std::mutex allocations_mutex;

struct Capture {
  cudaGraph_t graph = nullptr;
  cudaStream_t stream = nullptr;
  bool is_ruined = false;
} capture;

bool has_asserted = false;

thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

cudaError_t fail(cudaError_t error) { return last_error = error; }

bool exists(int device) { return device >= 0 && device < std::ssize(cards_of_devices()); }

cudaError_t take_from(int device, std::int64_t bytes) {
  if (!exists(device)) return fail(cudaErrorInvalidDevice);
  const Granted granted = take(cards_of_devices()[device], bytes);
  if (granted == Granted::kYes) return cudaSuccess;
  return fail(granted == Granted::kBusy ? cudaErrorDevicesUnavailable : cudaErrorMemoryAllocation);
}

cudaError_t need_context() { return take_from(current_device, 0); }

cudaError_t wait() {
  if (has_asserted) return fail(cudaErrorAssert);
  return wait_for_device() ? need_context() : fail(cudaErrorStreamCaptureUnsupported);
}

cudaError_t enqueue(std::function<void()> work) {
  work();
  if (is_capturing()) add_to_graph(std::move(work));
  return cudaSuccess;
}

int not_supported() { return cudaErrorNotSupported; }

}  // namespace

int simulated::current_card() { return cards_of_devices().at(current_device); }
bool simulated::is_capturing() { return capture.graph != nullptr; }
void simulated::add_to_graph(std::function<void()> work) { capture.graph->nodes.push_back(std::move(work)); }

bool simulated::wait_for_device() {
  capture.is_ruined = is_capturing();
  return !capture.is_ruined;
}

void* simulated::symbol_of_operators(const char* name) {
  void* const library = dlopen(std::getenv("SIMULATED_GPU_OPERATORS"), RTLD_NOW);
  if (library != nullptr) return dlsym(library, name);
  std::fprintf(stderr, "The simulated GPU was built for another torch: %s\n", dlerror());
  std::abort();
}

// Devices

// Every use of CUDA begins here. As on a real driver, it does not survive a fork.
cudaError_t cudaGetDeviceCount(int* count) {
  static const pid_t started_in = [] {
    reinterpret_cast<void (*)()>(symbol_of_operators("register_operators"))();
    return getpid();
  }();
  if (started_in != getpid()) return fail(cudaErrorInitializationError);
  *count = cards_of_devices().size();
  return *count > 0 ? cudaSuccess : fail(cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  const cudaError_t error = take_from(device, 0);
  if (error == cudaSuccess) current_device = device;
  return error;
}

// Those of an sm_90 card by default, which is what triton and NVRTC then compile for.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (!exists(device)) return fail(cudaErrorInvalidDevice);
  cudaDeviceProp& card = *properties = {};
  std::strcpy(card.name, card_name());
  card.uuid.bytes[15] = cards_of_devices()[device];
  const int capability = std::atoi(std::getenv("SIMULATED_GPU_CAPABILITY"));
  card.major = capability / 10;
  card.minor = capability % 10;
  card.totalGlobalMem = total_bytes();
  card.multiProcessorCount = 132;
  card.warpSize = 32;
  card.maxThreadsPerBlock = card.maxThreadsDim[0] = card.maxThreadsDim[1] = 1024;
  card.maxThreadsDim[2] = 64;
  card.maxGridSize[0] = INT32_MAX;
  card.maxGridSize[1] = card.maxGridSize[2] = 65535;
  card.maxThreadsPerMultiProcessor = 2048;
  card.regsPerMultiprocessor = 65536;
  card.sharedMemPerBlock = 48 << 10;
  card.sharedMemPerBlockOptin = 227 << 10;
  card.sharedMemPerMultiprocessor = 228 << 10;
  card.memoryBusWidth = 5120;
  card.l2CacheSize =
      1 << 16;  // Small, because inductor overwrites this much before each kernel that it times.
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const int mode = is_exclusive() ? cudaComputeModeExclusiveProcess : cudaComputeModeDefault;
  *value = attribute == cudaDevAttrComputeMode ? mode : 1024;
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) {
  *can = false;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = kCudaVersion;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  if (*function == nullptr) *function = reinterpret_cast<void*>(not_supported);
  if (status != nullptr) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

// Memory

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (const auto error = need_context()) return error;
  if (const auto error = take_from(current_device, bytes)) return error;
  *memory = std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment);
  const std::lock_guard guard(allocations_mutex);
  allocations[static_cast<char*>(*memory)] = {current_device, bytes};
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  if (memory == nullptr) return need_context();
  const std::lock_guard guard(allocations_mutex);
  const auto freed = allocations.extract(static_cast<char*>(memory));
  if (freed.empty()) return fail(cudaErrorInvalidValue);
  std::free(memory);
  return take_from(freed.mapped().device, -static_cast<std::int64_t>(freed.mapped().bytes));
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const std::lock_guard guard(allocations_mutex);
  *attributes = {.type = cudaMemoryTypeUnregistered};
  const auto* const address = static_cast<const char*>(pointer);
  const auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return cudaSuccess;
  if (const auto& [start, allocation] = *std::prev(after); address <= start + allocation.bytes) {
    *attributes = {cudaMemoryTypeDevice, allocation.device, const_cast<void*>(pointer)};
  }
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  if (const auto error = need_context()) return error;
  *total = total_bytes();
  *free = total_bytes() - used_bytes(current_card());
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  *memory = std::malloc(bytes);
  return need_context();
}

cudaError_t cudaFreeHost(void* memory) {
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  std::memmove(to, from, bytes);
  return wait();
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  return enqueue([=] { std::memmove(to, from, bytes); });
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t) {
  return enqueue([=] { std::memset(memory, value, bytes); });
}

// Streams and events. Work is done as soon as it is enqueued, so there is never any to wait for.

cudaError_t cudaDeviceSynchronize() { return wait(); }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return wait(); }
cudaError_t cudaStreamQuery(cudaStream_t) { return wait(); }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return wait(); }
cudaError_t cudaEventQuery(cudaEvent_t) { return wait(); }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  *stream = reinterpret_cast<cudaStream_t>(new char);
  return need_context();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st{.is_timed = !(flags & cudaEventDisableTiming)};
  return need_context();
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  event->recorded = std::chrono::steady_clock::now();
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start->is_timed || !end->is_timed) return fail(cudaErrorInvalidResourceHandle);
  *milliseconds = std::chrono::duration<float, std::milli>(end->recorded - start->recorded).count();
  return cudaSuccess;
}

// Graphs

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (stream == nullptr) return fail(cudaErrorStreamCaptureUnsupported);
  capture = {new CUgraph_st, stream};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  const Capture ended = std::exchange(capture, {});
  if (ended.is_ruined) return fail(cudaErrorStreamCaptureInvalidated);
  *graph = ended.graph;
  write_in_journal(current_card(), "captured");
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = capture.is_ruined ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  if (!is_capturing() || stream != capture.stream) *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, size_t* dependencies) {
  if (id != nullptr) *id = reinterpret_cast<std::uintptr_t>(capture.graph);
  if (graph != nullptr) *graph = capture.graph;
  if (dependencies != nullptr) *dependencies = 0;
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t*, size_t* count) {
  *count = graph->nodes.size();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t) {
  for (const auto& node : executable->nodes) node();
  return cudaSuccess;
}

// A graph is kept, so that its address can be its capture's id.
cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

// The few kernels that libtorch launches outside any operator, such as at::cuda::sleep, do nothing.

cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

extern "C" {
void simulate_device_assert() { has_asserted = true; }

int __cudaPushCallConfiguration() { return 0; }
int __cudaPopCallConfiguration() { return 0; }
int __cudaGetKernel() { return 0; }
int __cudaLaunchKernel() { return 0; }
}
