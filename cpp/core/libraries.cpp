#include "core/libraries.h"

#include <link.h>

#include <filesystem>

namespace vitbench {

std::vector<std::string> loaded_torch_libraries() {
  std::vector<std::string> files;
  const auto add = [](dl_phdr_info* library, std::size_t, void* collected) {
    const std::filesystem::path file = library->dlpi_name;
    const auto name = file.filename().string();
    if (name.starts_with("libtorch") || name.starts_with("libc10")) {
      static_cast<std::vector<std::string>*>(collected)->push_back(std::filesystem::absolute(file));
    }
    return 0;
  };
  dl_iterate_phdr(add, &files);
  return files;
}

}  // namespace vitbench
