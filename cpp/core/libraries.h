#pragma once

#include <string>
#include <vector>

namespace vitbench {

// The files of torch's own libraries that this process has loaded.
std::vector<std::string> loaded_torch_libraries();

}  // namespace vitbench
