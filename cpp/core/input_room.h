#pragma once

#include <cstdint>
#include <vector>

#include "core/probes.h"

namespace vitbench {

// Compiled code reads an input as if it had the shape and the dtype that it was compiled for.
// This holds, for each tensor among the inputs, how far such code could read.
class InputRoom {
 public:
  explicit InputRoom(const Probes& promised);

  // Moves each tensor to the start of an allocation that long, which is zero elsewhere. Strides are kept.
  void give_to(const c10::IValue& inputs) const;

  // Whether a tensor has fewer values than in the timed probe. What an operator of libtorch's makes of it is
  // then too short as well, and nothing can give that more room.
  bool fall_short(const c10::IValue& inputs) const;

 private:
  struct Extent {
    std::int64_t timed_values = 0, most_values = 0, value_bytes = 0;
  };
  std::vector<Extent> extents_;
};

}  // namespace vitbench
