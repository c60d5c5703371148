// The cards, as all the processes of one SIMULATED_GPU_FOLDER see them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace simulated {

constexpr int kCards = 2;
constexpr int kCudaVersion = 13000;

struct Context {
  int pid;
  std::int64_t bytes;
};

enum class Granted { kYes, kBusy, kFull };

const char* card_name();
std::string uuid(int card);
std::int64_t total_bytes();
bool is_exclusive();

// A device is a card as CUDA_VISIBLE_DEVICES numbers it.
const std::vector<int>& cards_of_devices();
int current_card();

std::vector<Context> contexts(int card);
std::int64_t used_bytes(int card);
bool has_context(int card);
// Makes this process's context, if it has none, and adds to its memory.
Granted take(int card, std::int64_t bytes);

void write_in_journal(int card, const char* what);

// From operators.cpp, which can be loaded only once libtorch is.
void* symbol_of_operators(const char* name);

}  // namespace simulated
