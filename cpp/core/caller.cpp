#include "core/caller.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/comparison.h"
#include "core/side_effects.h"

namespace vitbench {
namespace {

constexpr double kBucketsPerLog = 100;
// A cache that several callers share goes wrong on a hit, and a scratch buffer on a change of input.
constexpr std::size_t kCallsOnOneProbe = 2;

std::vector<Output> copy_on_host(std::vector<Output> outputs) {
  for (auto& output : outputs) {
    const auto value = as_reals(output.value);
    output.value = value.to(at::kCPU, value.scalar_type(), /*non_blocking=*/false, /*copy=*/true,
                            at::MemoryFormat::Contiguous);
  }
  return outputs;
}

}  // namespace

void Latencies::add(double wall_us) {
  const std::size_t bucket = std::lround(kBucketsPerLog * std::log(std::max(1.0, wall_us)));
  ++calls_[std::min(bucket, calls_.size() - 1)];
}

void Latencies::take_from(Latencies& other) {
  for (std::size_t i = 0; i < calls_.size(); ++i) calls_[i] += std::exchange(other.calls_[i], 0);
}

Json Latencies::pairs() const {
  Json buckets = Json::array();
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    if (calls_[i] > 0) buckets.push_back({std::exp(i / kBucketsPerLog), calls_[i]});
  }
  return buckets;
}

Caller::Caller(std::size_t number, std::unique_ptr<Subject> subject, const Probes& probes,
               const std::vector<std::size_t>& own_probes, c10::Stream stream, Say say)
    : number_(number), subject_(std::move(subject)), probes_(probes), stream_(stream), say_(std::move(say)) {
  for (const auto index : own_probes) {
    const Probe& probe = probes.probes.at(index);
    std::vector<Output> room;
    for (const auto& due : probe.expected()) {
      if (due) room.push_back({"", due->truth.new_zeros(due->shape)});
    }
    series_.push_back({index, copy_to(probe.inputs, stream.device()), room});
  }
}

void Caller::call() {
  Series& series = series_[calls_++ / kCallsOnOneProbe % series_.size()];
  const auto wait = [&] {
    if (!stream_.device().is_cpu()) stream_.synchronize();
  };
  // New tensors, as each request brings. A file that keeps its inputs leaks only then.
  subject_->bind(copy_to(series.inputs, stream_.device()));
  wait();
  SteadyClock clock;
  const double start = clock.now_us();
  subject_->call();
  wait();
  latencies_.add(clock.now_us() - start);
  if (!say_) return;

  auto outputs = in_order(subject_->outputs(), probes_.names);
  auto copy = copy_on_host(outputs);
  settle(copy);
  held_in_ = &series;
  held_ = std::move(outputs);
  held_copy_ = std::move(copy);
}

void Caller::settle(const std::vector<Output>& next) {
  if (held_in_ == nullptr) return;
  Series& series = *std::exchange(held_in_, nullptr);
  for (std::size_t i = 0; i < held_.size(); ++i) {
    const auto now = as_reals(held_[i].value);
    // What a caller's own next call overwrites is for the checks with one caller, which compare with eager.
    if (!same_bits(now, held_copy_[i].value) && !(i < next.size() && same_bits(now, next[i].value))) {
      ++overwritten_;
      return;
    }
  }
  if (!std::ranges::equal(held_copy_, series.answer, same_bits, &Output::value, &Output::value)) {
    report(series);
    series.answer = held_copy_;
    series.is_described = false;
  }
  ++series.calls;
}

void Caller::report(Series& series) {
  if (series.calls == 0) return;
  Json line = {{"event", "answers"},
               {"caller", number_},
               {"probe", series.probe},
               {"calls", std::exchange(series.calls, 0)}};
  if (!std::exchange(series.is_described, true))
    line["outputs"] = describe(series.answer, probes_, series.probe);
  say_(line);
}

void Caller::report() {
  for (auto& series : series_) report(series);
  if (overwritten_ > 0) say_({{"event", "overwritten"}, {"calls", std::exchange(overwritten_, 0)}});
}

}  // namespace vitbench
