#pragma once

#include <cstdint>
#include <functional>
#include <optional>

namespace vitbench {

// What malloc has handed out and not got back. It is exact, however malloc gets its own memory. Empty where
// the C library does not tell.
std::optional<std::int64_t> heap_bytes();

// The pages of this process that are in memory. It is coarse, and also sees what bypasses malloc.
std::optional<std::int64_t> resident_bytes();

// The resident pages that no file backs, after malloc has given back all that it can.
std::optional<std::int64_t> anonymous_bytes();

// By how much the resident memory rose above its level at the start while `work` ran, without the pages of
// files that it touched. It resets the kernel's peak for this process.
std::optional<std::int64_t> peak_rise_bytes(const std::function<void()>& work);

}  // namespace vitbench
