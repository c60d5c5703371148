#include "core/cuda.h"

#ifdef VITBENCH_CUDA_HEADERS

#include <ATen/cuda/CUDAGraph.h>
#include <ATen/cuda/Sleep.h>
#include <c10/core/StreamGuard.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

namespace vitbench::cuda {
namespace {

constexpr int kCallsBeforeCapture = 3;
constexpr double kMostCyclesPerUs = 3000;

}  // namespace

void require_graphs() {}

std::function<void()> capture(Callable& subject) {
  // The default stream cannot be captured, and cuBLAS sets itself up on each stream that it meets.
  // CUDAStreamGuard is inline, and would have us link the CUDA runtime.
  const c10::StreamGuard on_stream(c10::cuda::getStreamFromPool());
  for (int i = 0; i < kCallsBeforeCapture; ++i) subject.call();
  c10::cuda::device_synchronize();

  // If this throws, the graph is left alive: its destructor could abort before the reason is told.
  auto* const graph = new at::cuda::CUDAGraph();
  graph->capture_begin();
  subject.call();
  graph->capture_end();
  return [owned = std::shared_ptr<at::cuda::CUDAGraph>(graph)] { owned->replay(); };
}

bool stall(double microseconds) {
  at::cuda::sleep(static_cast<int64_t>(microseconds * kMostCyclesPerUs));
  return true;
}

}  // namespace vitbench::cuda

#else

#include <stdexcept>

namespace vitbench::cuda {

void require_graphs() {
  throw std::runtime_error(
      "The runner was built without CUDA's headers, which --cuda-graphs needs. torch's own wheels bring "
      "them: install one, or set CUDA_HOME, and then clear vitbench's cache.");
}

std::function<void()> capture(Callable&) {
  require_graphs();
  return {};
}

bool stall(double) { return false; }

}  // namespace vitbench::cuda

#endif
