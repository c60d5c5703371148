// Each card is a file of slots, one a context. A process writes its bytes of memory in its slot, and holds a
// lock on it. The kernel drops that lock however the process ends, as a driver drops a context.
#include "cards.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <sstream>

namespace simulated {
namespace {

constexpr int kSlots = 64;
constexpr int kWholeCard = kSlots;  // The slot that is locked while the others are counted and changed.

struct OwnContext {
  int slot = -1;
  std::int64_t bytes = 0;
};
OwnContext own[kCards];
std::recursive_mutex mutex;

std::int64_t setting(const char* name) { return std::atoll(std::getenv(name)); }

int open_in_folder(const std::string& name, int flags) {
  const auto path = std::string(std::getenv("SIMULATED_GPU_FOLDER")) + "/" + name;
  return open(path.c_str(), flags | O_CREAT | O_CLOEXEC, 0600);
}

// It stays open, because to close it would drop this process's locks.
int file_of(int card) {
  static int files[kCards];
  if (!files[card]) files[card] = open_in_folder("card-" + std::to_string(card), O_RDWR);
  return files[card];
}

off_t offset_of(int slot) { return slot * sizeof(std::int64_t); }

struct flock lock_on(int slot, short type = F_WRLCK) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = offset_of(slot), .l_len = 1};
}

bool set_lock(int card, int command, struct flock lock) { return fcntl(file_of(card), command, &lock) == 0; }

Granted take_while_locked(int card, std::int64_t bytes) {
  const bool is_new = !has_context(card);
  if (is_new && is_exclusive() && !contexts(card).empty()) return Granted::kBusy;
  if (is_new) bytes += setting("SIMULATED_GPU_CONTEXT_BYTES");
  if (bytes > 0 && used_bytes(card) + bytes > total_bytes()) return Granted::kFull;
  for (int slot = 0; slot < kSlots && !has_context(card); ++slot) {
    if (set_lock(card, F_SETLK, lock_on(slot))) own[card].slot = slot;
  }
  if (!has_context(card)) return Granted::kFull;
  own[card].bytes += bytes;
  pwrite(file_of(card), &own[card].bytes, sizeof own[card].bytes, offset_of(own[card].slot));
  if (is_new) write_in_journal(card, "context");
  return Granted::kYes;
}

}  // namespace

const char* card_name() { return std::getenv("SIMULATED_GPU_NAME"); }
std::string uuid(int card) { return "GPU-00000000-0000-0000-0000-00000000000" + std::to_string(card); }
std::int64_t total_bytes() { return setting("SIMULATED_GPU_BYTES"); }
bool is_exclusive() { return setting("SIMULATED_GPU_EXCLUSIVE"); }

const std::vector<int>& cards_of_devices() {
  static const auto* const cards = [] {
    std::map<std::string, int> known;
    for (int card = 0; card < kCards; ++card) known[std::to_string(card)] = known[uuid(card)] = card;
    const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
    std::istringstream names(visible ? visible : "0,1");
    auto* const found = new std::vector<int>;
    for (std::string name; std::getline(names, name, ',') && known.contains(name);) {
      found->push_back(known[name]);
    }
    return found;
  }();
  return *cards;
}

std::vector<Context> contexts(int card) {
  const std::lock_guard guard(mutex);
  std::vector<Context> found;
  if (has_context(card)) found.push_back({getpid(), own[card].bytes});
  for (int slot = 0; slot < kSlots; ++slot) {
    auto lock = lock_on(slot);
    if (fcntl(file_of(card), F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) continue;
    auto& context = found.emplace_back(Context{lock.l_pid, 0});
    pread(file_of(card), &context.bytes, sizeof context.bytes, offset_of(slot));
  }
  return found;
}

std::int64_t used_bytes(int card) {
  std::int64_t bytes = 0;
  for (const auto& context : contexts(card)) bytes += context.bytes;
  return bytes;
}

bool has_context(int card) { return own[card].slot >= 0; }

Granted take(int card, std::int64_t bytes) {
  if (bytes == 0 && has_context(card)) return Granted::kYes;
  const std::lock_guard guard(mutex);
  set_lock(card, F_SETLKW, lock_on(kWholeCard));
  const Granted granted = take_while_locked(card, bytes);
  set_lock(card, F_SETLK, lock_on(kWholeCard, F_UNLCK));
  if (granted != Granted::kYes)
    write_in_journal(card, granted == Granted::kBusy ? "refused" : "out_of_memory");
  return granted;
}

void write_in_journal(int card, const char* what) {
  const int journal = open_in_folder("journal", O_WRONLY | O_APPEND);
  dprintf(journal, "%d %d %s\n", getpid(), card, what);
  close(journal);
}

}  // namespace simulated
