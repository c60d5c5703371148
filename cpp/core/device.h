#pragma once

#include <c10/core/Device.h>
#include <c10/core/DeviceGuard.h>

#include "core/answers.h"
#include "core/timing.h"

namespace vitbench {

// The CPU or a GPU, current while this object lives. It goes through c10, so that a build without
// CUDA's headers compiles the very code that a GPU runs.
class TorchDevice final : public Device {
 public:
  explicit TorchDevice(const std::string& name);
  void configure(int threads, bool tf32) const;
  void synchronize() override;
  std::optional<double> time_us(Callable& subject, double head_start_us) override;
  c10::Device id() const { return id_; }

  // Of the tensors that torch's allocator holds on a GPU. Empty for the CPU.
  std::optional<std::int64_t> allocated_bytes() const;
  std::optional<std::int64_t> peak_bytes() const;
  void forget_peak() const;

  // For after a failure: the `error` with which a GPU now fails every call, or else its `free_bytes` and
  // `total_bytes`. Null for the CPU.
  Json condition();

 private:
  c10::Device id_;
  c10::DeviceGuard guard_;
};

}  // namespace vitbench
