#include "core/host_memory.h"

#include <malloc.h>
#include <unistd.h>

#include <fstream>

namespace vitbench {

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

}  // namespace vitbench
