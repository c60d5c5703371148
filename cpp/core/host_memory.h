#pragma once

#include <cstdint>
#include <optional>

namespace vitbench {

// What malloc has handed out and not got back. It is exact, however malloc gets its own memory. Empty where
// the C library does not tell.
std::optional<std::int64_t> heap_bytes();

// The pages of this process that are in memory. It is coarse, and also sees what bypasses malloc.
std::optional<std::int64_t> resident_bytes();

}  // namespace vitbench
