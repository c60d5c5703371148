#include "core/host_memory.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

namespace vitbench {
namespace {

std::optional<std::int64_t> status_bytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(key)) return std::stoll(line.substr(key.size())) * 1024;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::int64_t> heap_bytes() {
#if defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 33)
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
#else
  return std::nullopt;
#endif
}

std::optional<std::int64_t> resident_bytes() {
  std::int64_t mapped_pages = 0, resident_pages = 0;
  if (!(std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages)) return std::nullopt;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

std::optional<std::int64_t> anonymous_bytes() {
#if defined(__GLIBC__)
  malloc_trim(0);
#endif
  return status_bytes("RssAnon:");
}

std::optional<std::int64_t> peak_rise_bytes(const std::function<void()>& work) {
  const auto before = anonymous_bytes();
  const bool was_reset = static_cast<bool>(std::ofstream("/proc/self/clear_refs") << "5" << std::flush);
  work();
  const auto peak = status_bytes("VmHWM:"), resident = status_bytes("VmRSS:"),
             after = status_bytes("RssAnon:");
  if (!was_reset || !before || !peak || !resident || !after) return std::nullopt;
  return std::max<std::int64_t>(0, *peak - (*resident - *after) - *before);
}

}  // namespace vitbench
