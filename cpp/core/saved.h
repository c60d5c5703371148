#pragma once

#include <ATen/core/ivalue.h>

#include <filesystem>

namespace vitbench {

// Reads what `torch.save` wrote of tensors, numbers, text and None, in lists, tuples and dicts. It runs no
// code. libtorch's own reader is in torch::jit, which torch is removing. The file format stays.
c10::IValue read_saved(const std::filesystem::path& file);

}  // namespace vitbench
