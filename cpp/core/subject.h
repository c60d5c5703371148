#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/timing.h"

namespace c10 {
struct IValue;
}

namespace vitbench {

struct Output {
  std::string name;  // Its path in the returned structure, such as "aux.0". Empty where the format has none.
  at::Tensor value;
};

// A loaded case. Inputs and outputs are converted outside call(), which is all that is timed.
class Subject : public Callable {
 public:
  // Sets the arguments of the calls that follow: a tuple, with its tensors already on the device.
  virtual void bind(const c10::IValue& inputs) = 0;
  // What the latest call returned, flattened.
  virtual std::vector<Output> outputs() const = 0;
  // The weights that it may hold outside torch's allocator. Empty where that is not known.
  virtual std::optional<std::int64_t> self_allocated_bytes(c10::Device) { return 0; }

  // The same loaded file, with arguments and results of its own. One thread asks for it, uses it and ends it.
  virtual std::unique_ptr<Subject> for_another_caller() const {
    throw std::logic_error("This subject takes one caller.");
  }
  // Runs `wait` without any lock that this thread holds and other callers need.
  virtual void while_others_call(const std::function<void()>& wait) const { wait(); }
};

}  // namespace vitbench
