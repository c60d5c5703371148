#pragma once

#include <c10/core/Stream.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>

#include "core/answers.h"
#include "core/probes.h"
#include "core/subject.h"

namespace vitbench {

// How many calls took each time, to 1%. It is of one size, however many calls there are.
class Latencies {
 public:
  void add(double wall_us);
  // Leaves the other one empty.
  void take_from(Latencies& other);
  // Pairs of a time and a number of calls.
  Json pairs() const;

 private:
  std::array<std::int64_t, 2500> calls_{};
};

// One thread's share of the load. It calls on probes of its own, and accounts for every answer: one with
// new bits is described, and one with the bits of the last is counted. All that it keeps is there from the
// start, or that would look like a leak.
class Caller {
 public:
  using Say = std::function<void(const Json&)>;

  // `stream` is current on this thread. With no `say`, the answers go unchecked.
  Caller(std::size_t number, std::unique_ptr<Subject> subject, const Probes& probes,
         const std::vector<std::size_t>& own_probes, c10::Stream stream, Say say);

  void call();
  // An answer is held until the next has come, to see whether it is overwritten. This ends the wait.
  void settle() { settle({}); }
  // Says what it has counted since the last time.
  void report();
  Latencies& latencies() { return latencies_; }

 private:
  // The calls on one probe that gave the same bits in a row.
  struct Series {
    std::size_t probe;
    c10::IValue inputs;
    std::vector<Output> answer;
    std::int64_t calls = 0;
    bool is_described = false;
  };

  void settle(const std::vector<Output>& next);
  void report(Series& series);

  const std::size_t number_;
  const std::unique_ptr<Subject> subject_;
  const Probes& probes_;
  const c10::Stream stream_;
  const Say say_;
  std::vector<Series> series_;
  Series* held_in_ = nullptr;
  std::vector<Output> held_, held_copy_;
  std::size_t calls_ = 0;
  std::int64_t overwritten_ = 0;
  Latencies latencies_;
};

}  // namespace vitbench
