// The least that can time a TorchScript file: bare_loop FILE DEVICE DTYPE BATCH SIDE
// Each line of stdin is a number of calls. It answers with their mean, in microseconds, from one pair of
// clock reads.
#include <ATen/Parallel.h>
#include <torch/cuda.h>
#include <torch/script.h>

#include <chrono>
#include <iostream>

int main(int, char** argv) {
  at::set_num_threads(1);
  const c10::Device device(argv[2]);
  const auto dtype = std::string(argv[3]) == "float16" ? at::kHalf : at::kFloat;
  const long batch = std::stol(argv[4]), side = std::stol(argv[5]);
  auto forward = torch::jit::load(argv[1]).get_method("forward");
  const c10::InferenceMode inference;
  const auto input = at::randn({batch, 3, side, side}, at::device(device).dtype(dtype));
  for (int calls; std::cin >> calls;) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) {
      forward({input});
      if (device.is_cuda()) torch::cuda::synchronize();
    }
    const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
    std::cout << taken.count() / calls << std::endl;
  }
}
