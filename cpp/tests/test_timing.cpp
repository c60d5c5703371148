#include <functional>

#include "tests/expect.h"
#include "tests/fake_gpu.h"

using namespace vitbench;

namespace {

struct Model final : Callable {
  explicit Model(std::function<double(int)> work_us) : work_us(std::move(work_us)) {}
  void call() override { gpu.enqueue(enqueue_us, work_us(calls++)); }
  std::vector<double> wall_us(const Turn& turn) { return times_of(timer.take(turn), &Sample::wall_us); }

  std::function<double(int)> work_us;
  double enqueue_us = 10;
  int calls = 0;
  FakeGpu gpu;
  Timer timer{*this, gpu, gpu};
};

void no_sample_ends_before_the_device_has_finished() {
  Model model([](int) { return 990; });
  for (const double wall_us : model.wall_us({})) EXPECT(wall_us == 1000);
  EXPECT(model.gpu.host_us == model.gpu.busy_until_us);
}

void the_running_time_leaves_out_the_wait_for_a_core() {
  Model model(nullptr);
  model.work_us = [&](int) {
    model.gpu.without_a_core_us += 3000;
    return 3990;
  };
  const Sample sample = model.timer.sample();
  EXPECT(sample.wall_us == 4000 && sample.running_us == 1000);
}

void work_left_from_before_a_turn_is_not_counted() {
  Model model([](int) { return 990; });
  model.gpu.enqueue(0, 50'000);
  EXPECT(model.wall_us({0, 1, 0}) == std::vector<double>{1000});
}

void a_turn_drops_its_first_call_and_fills_its_time() {
  Model model([](int call) { return call == 0 ? 7000 : 990; });
  EXPECT(model.wall_us({1, 2, 10'000}) == std::vector<double>(10, 1000));
  EXPECT(model.calls == 11);
}

void a_slow_call_still_gets_its_least_number() {
  Model model([](int) { return 50'000; });
  EXPECT(model.wall_us({0, 2, 10'000}).size() == 2);
}

void warm_up_outlasts_a_plateau_that_looks_settled() {
  Model model([](int call) { return call < 50 ? 4990 : 990; });
  model.timer.warm_up({});
  EXPECT(model.timer.sample().wall_us == 1000);
}

void warm_up_goes_on_while_the_latency_falls_but_not_for_ever() {
  Model model([&](int) { return 20'000 / (1 + model.gpu.host_us / 100'000 * model.gpu.host_us / 100'000); });
  model.timer.warm_up({6, 300'000, 1'000'000});
  EXPECT(model.gpu.host_us >= 1'000'000 && model.gpu.host_us < 1'200'000);
}

void a_sample_tells_enqueueing_from_waiting() {
  const auto sample = Model([](int) { return 990; }).timer.sample();
  EXPECT(sample.enqueue_us == 10 && sample.wall_us == 1000);
}

void the_devices_time_leaves_out_its_waiting_for_a_slow_host() {
  Model model([](int) { return 300; });
  model.enqueue_us = 2000;
  EXPECT(model.timer.device_times_us({1, 3, 0}) == std::vector<double>(3, 300));
}

void one_fast_call_is_not_yet_steady() {
  EXPECT(calls_until_steady(std::vector<double>{90, 10, 50, 50, 50, 11, 10, 10, 30, 10, 10, 10}) == 5);
  EXPECT(calls_until_steady(std::vector<double>{10, 10, 10}) == 0);
  EXPECT(calls_until_steady(std::vector<double>{10, 10, 2000, 10, 10, 10, 10, 10, 10}) == 3);
}

}  // namespace

int main() {
  the_running_time_leaves_out_the_wait_for_a_core();
  a_sample_tells_enqueueing_from_waiting();
  the_devices_time_leaves_out_its_waiting_for_a_slow_host();
  one_fast_call_is_not_yet_steady();
  no_sample_ends_before_the_device_has_finished();
  work_left_from_before_a_turn_is_not_counted();
  a_turn_drops_its_first_call_and_fills_its_time();
  a_slow_call_still_gets_its_least_number();
  warm_up_outlasts_a_plateau_that_looks_settled();
  warm_up_goes_on_while_the_latency_falls_but_not_for_ever();
}
