#include "core/serving.h"

#include <ATen/Parallel.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <condition_variable>
#include <mutex>
#include <sstream>
#include <thread>

#include "core/caller.h"
#include "core/host_memory.h"

namespace vitbench {
namespace {

// Each is held on the device, and a user may have given thousands of images.
constexpr std::size_t kProbesUnderLoad = 16;
constexpr const char* kOwnStretches = "3 0\n1 1000000\n1 1000000\n1 1000000\n1 1000000\n1 1000000\n";

struct Stretch {
  std::size_t least_calls = 0;  // Of each caller. With none, the callers only settle their last answers.
  double least_us = 0;
};

// No two callers share a probe, unless there are more callers than probes.
std::vector<std::size_t> probes_of(std::size_t caller, std::size_t callers, const Probes& probes) {
  const std::size_t timed = std::ranges::count(probes.probes, true, &Probe::timed_shape);
  const std::size_t used = std::min(timed, std::max(kProbesUnderLoad, callers));
  std::vector<std::size_t> indexes;
  for (std::size_t probe = caller % used; probe < used; probe += callers) indexes.push_back(probe);
  return indexes;
}

c10::Stream stream_for_a_caller(c10::Device device) {
  const c10::impl::VirtualGuardImpl backend(device.type());
  return device.is_cpu() ? backend.getStream(device) : backend.getStreamFromGlobalPool(device);
}

// Threads that live through all stretches, as a server's do, because libraries keep state for each thread.
class Callers {
 public:
  Callers(const Job& job, const Probes& probes, Subject& subject, c10::Device device, const Caller::Say& say)
      : callers_(job.callers), busy_(job.callers) {
    const auto work = [=, this, &job, &probes, &subject](std::size_t number) {
      const c10::InferenceMode inference;
      at::init_num_threads();
      const c10::StreamGuard on_stream(stream_for_a_caller(device));
      Caller caller(number, subject.for_another_caller(), probes, probes_of(number, job.callers, probes),
                    on_stream.current_stream(), job.stateful ? nullptr : say);
      callers_[number] = &caller;
      for (std::size_t done = 0; wait_for_stretch(done); ++done) noting_errors([&] { take_part(caller); });
    };
    for (std::size_t number = 0; number < job.callers; ++number) {
      const auto thread = [=, this] {
        if (!noting_errors([&] { work(number); })) wait_for_stretch(0);
      };
      if (!noting_errors([&] { threads_.emplace_back(thread); })) break;
    }
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return busy_ == job.callers - threads_.size(); });
  }

  ~Callers() {
    {
      const std::lock_guard lock(mutex_);
      is_over_ = true;
    }
    changed_.notify_all();
    for (auto& thread : threads_) thread.join();
  }

  // Returns how long it took, once every caller is at rest. So one that hangs stops them all.
  double take(const Stretch& stretch) {
    std::unique_lock lock(mutex_);
    stretch_ = stretch;
    start_us_ = clock_.now_us();
    busy_ = threads_.size();
    ++stretches_;
    changed_.notify_all();
    changed_.wait(lock, [&] { return busy_ == 0; });
    return clock_.now_us() - start_us_;
  }

  // These are for the time between stretches.
  const std::vector<Caller*>& all() const { return callers_; }
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  bool wait_for_stretch(std::size_t done) {
    std::unique_lock lock(mutex_);
    --busy_;
    changed_.notify_all();
    changed_.wait(lock, [&] { return is_over_ || stretches_ > done; });
    return !is_over_;
  }

  void take_part(Caller& caller) {
    if (stretch_.least_calls == 0) return caller.settle();
    for (std::size_t calls = 0;
         calls < stretch_.least_calls || clock_.now_us() - start_us_ < stretch_.least_us; ++calls) {
      caller.call();
    }
  }

  bool noting_errors(const std::function<void()>& step) {
    try {
      step();
      return true;
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (!error_) error_ = std::current_exception();
      return false;
    }
  }

  std::vector<Caller*> callers_;
  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t busy_, stretches_ = 0;
  bool is_over_ = false;
  Stretch stretch_;
  SteadyClock clock_;
  double start_us_ = 0;
  std::exception_ptr error_;
};

void take_stretch(Callers& callers, const Stretch& stretch, const TorchDevice& device,
                  const Caller::Say& say) {
  const double wall_us = callers.take(stretch);
  Latencies latencies;
  for (Caller* const caller : callers.all()) {
    caller->report();
    latencies.take_from(caller->latencies());
  }
  const auto heap = heap_bytes(), resident = resident_bytes();
  say({{"event", "stretch"},
       {"wall_us", wall_us},
       {"latencies", latencies.pairs()},
       {"heap_bytes", or_null(heap)},
       {"resident_bytes", or_null(resident)},
       {"device_bytes", or_null(device.allocated_bytes())}});
  callers.rethrow();
}

}  // namespace

void serve(const Job& job, const Probes& probes, Subject& subject, TorchDevice& device, std::ostream& answers,
           std::istream* control) {
  const c10::InferenceMode inference;
  std::mutex one_line_at_a_time;
  const Caller::Say say = [&](const Json& line) {
    const std::lock_guard lock(one_line_at_a_time);
    write(answers, line);
  };
  for (std::size_t i = 0; i < job.calls_alone; ++i) {
    subject.bind(copy_to(probes.probes.at(0).inputs, device.id()));
    subject.call();
  }
  device.synchronize();  // The callers' streams would not wait for this one.

  subject.while_others_call([&] {
    Callers callers(job, probes, subject, device.id(), say);
    callers.rethrow();
    say({{"event", "enter"}, {"stage", "under_load"}, {"probe", nullptr}});
    std::istringstream default_stretches(kOwnStretches);
    for (Stretch stretch;
         (control ? *control : default_stretches) >> stretch.least_calls >> stretch.least_us;) {
      take_stretch(callers, stretch, device, say);
    }
    take_stretch(callers, {}, device, say);
  });
}

}  // namespace vitbench
