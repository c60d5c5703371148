// An AOTI package calls these in libtorch, where they go to cuBLAS and cuDNN without the dispatcher.
// Preloaded, they go to operators.cpp instead.
#include <cstdint>
#include <initializer_list>

#include "cards.h"

namespace {

using Tensor = void*;

template <class... Arguments>
int call(const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(simulated::symbol_of_operators(name))(arguments...);
}

// Attention comes between kernels of triton's, which do nothing, so only the form of its results matters.
int attend(Tensor query, std::initializer_list<Tensor*> results) {
  for (Tensor* const result : results) {
    if (result == nullptr) continue;
    if (const int error = call("simulated_empty_like", query, result)) return error;
  }
  return 0;
}

}  // namespace

extern "C" {

int aoti_torch_cuda_mm_out(Tensor out, Tensor a, Tensor b) { return call("simulated_matmul", out, a, b); }
int aoti_torch_cuda_bmm_out(Tensor out, Tensor a, Tensor b) { return call("simulated_matmul", out, a, b); }

int aoti_torch_cuda_addmm_out(Tensor out, Tensor bias, Tensor a, Tensor b, double beta, double alpha) {
  return call("simulated_addmm", out, bias, a, b, beta, alpha);
}

int aoti_torch_cuda__scaled_dot_product_efficient_attention(Tensor query, Tensor, Tensor, Tensor*, int,
                                                            double, int, double*, Tensor* out,
                                                            Tensor* log_sum, Tensor* seed, Tensor* offset) {
  return attend(query, {out, log_sum, seed, offset});
}

int aoti_torch_cuda__scaled_dot_product_flash_attention(Tensor query, Tensor, Tensor, double, int, int,
                                                        double*, Tensor* out, Tensor* log_sum,
                                                        Tensor* query_ends, Tensor* key_ends, std::int64_t*,
                                                        std::int64_t*, Tensor* seed, Tensor* offset,
                                                        Tensor* mask) {
  return attend(query, {out, log_sum, query_ends, key_ends, seed, offset, mask});
}

int aoti_torch_cuda__scaled_dot_product_cudnn_attention(Tensor query, Tensor, Tensor, Tensor*, int, double,
                                                        int, int, double*, Tensor* out, Tensor* log_sum,
                                                        Tensor* query_ends, Tensor* key_ends, std::int64_t*,
                                                        std::int64_t*, Tensor* seed, Tensor* offset,
                                                        Tensor* mask) {
  return attend(query, {out, log_sum, query_ends, key_ends, seed, offset, mask});
}
}
