// libnvidia-ml.so.1, for pynvml and libtorch. No wheel of torch's brings nvml.h, so its types are repeated
// here.
#include <chrono>
#include <cstdio>

#include "cards.h"

using namespace simulated;

namespace {

enum Status { kSuccess = 0, kInvalidArgument = 2, kNotSupported = 3, kNotFound = 6, kInsufficientSize = 7 };
constexpr unsigned kDefaultMode = 0, kExclusiveProcessMode = 3;
constexpr unsigned long long kPowerCapReason = 4;
constexpr unsigned kWatts = 100;

struct Card {
  int index;
} cards[kCards] = {{0}, {1}};

struct Memory {
  std::int64_t total, free, used;
};

struct Process {
  int pid;
  std::int64_t bytes;
  unsigned gpu_instance = -1, compute_instance = -1;
};

int index_of(const void* handle) { return static_cast<const Card*>(handle)->index; }

template <class T, class Value>
Status give(T* answer, Value value) {
  *answer = value;
  return kSuccess;
}

Status give_text(char* answer, unsigned size, const std::string& text) {
  std::snprintf(answer, size, "%s", text.c_str());
  return text.size() < size ? kSuccess : kInsufficientSize;
}

}  // namespace

extern "C" {

int nvmlInit_v2() { return kSuccess; }
int nvmlInitWithFlags(unsigned) { return kSuccess; }
int nvmlShutdown() { return kSuccess; }
const char* nvmlErrorString(int) { return "the simulated NVML refused"; }
int nvmlSystemGetDriverVersion(char* text, unsigned size) { return give_text(text, size, "0.0-simulated"); }
int nvmlSystemGetCudaDriverVersion_v2(int* version) { return give(version, kCudaVersion); }

int nvmlDeviceGetCount_v2(unsigned* count) { return give(count, kCards); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** card) {
  return index < kCards ? give(card, &cards[index]) : kInvalidArgument;
}

int nvmlDeviceGetHandleByUUID(const char* wanted, void** card) {
  for (auto& each : cards) {
    if (uuid(each.index) == wanted) return give(card, &each);
  }
  return kNotFound;
}

// libtorch asks this only to list other processes in its message when memory runs out.
int nvmlDeviceGetHandleByPciBusId_v2(const char*, void** card) { return give(card, &cards[current_card()]); }

int nvmlDeviceGetName(void*, char* text, unsigned size) { return give_text(text, size, card_name()); }
int nvmlDeviceGetUUID(void* card, char* text, unsigned size) {
  return give_text(text, size, uuid(index_of(card)));
}

int nvmlDeviceGetComputeMode(void*, unsigned* mode) {
  return give(mode, is_exclusive() ? kExclusiveProcessMode : kDefaultMode);
}

int nvmlDeviceGetMemoryInfo(void* card, void* memory) {
  const std::int64_t used = used_bytes(index_of(card));
  return give(static_cast<Memory*>(memory), Memory{total_bytes(), total_bytes() - used, used});
}

int nvmlDeviceGetComputeRunningProcesses_v3(void* card, unsigned* count, void* processes) {
  const auto running = contexts(index_of(card));
  const bool fits = running.size() <= *count;
  *count = running.size();
  if (!fits) return kInsufficientSize;
  auto* next = static_cast<Process*>(processes);
  for (const auto& context : running) *next++ = {context.pid, context.bytes};
  return kSuccess;
}

int nvmlDeviceGetComputeRunningProcesses(void*, unsigned* count, void*) { return give(count, 0); }

int nvmlDeviceGetClockInfo(void*, int, unsigned* megahertz) { return give(megahertz, 1000); }
int nvmlDeviceGetTemperature(void*, int, unsigned* celsius) { return give(celsius, 50); }
int nvmlDeviceGetPowerUsage(void*, unsigned* milliwatts) { return give(milliwatts, 1000 * kWatts); }
int nvmlDeviceGetCurrentClocksEventReasons(void*, unsigned long long* bits) {
  return give(bits, kPowerCapReason);
}

// Like a real counter, it moves ten times a second.
int nvmlDeviceGetTotalEnergyConsumption(void*, unsigned long long* millijoules) {
  const auto tenths = std::chrono::steady_clock::now().time_since_epoch() / std::chrono::milliseconds(100);
  return give(millijoules, tenths * 100 * kWatts);
}

// libtorch wants these to exist.
int nvmlDeviceGetNvLinkRemoteDeviceType() { return kNotSupported; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNotSupported; }
int nvmlDeviceGetGpuFabricInfoV() { return kNotSupported; }
}
