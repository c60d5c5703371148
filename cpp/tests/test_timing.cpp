#include <functional>

#include "tests/expect.h"
#include "tests/fake_gpu.h"

using namespace vitbench;

namespace {

struct Model final : Callable {
  explicit Model(std::function<double(int)> work_us) : work_us(std::move(work_us)) {}
  void call() override { gpu.enqueue(10, work_us(calls++)); }

  std::function<double(int)> work_us;
  int calls = 0;
  FakeGpu gpu;
  Timer timer{*this, gpu, gpu};
};

void no_sample_ends_before_the_device_has_finished() {
  Model model([](int) { return 990; });
  for (const double wall_us : model.timer.take({})) EXPECT(wall_us == 1000);
  EXPECT(model.gpu.host_us == model.gpu.busy_until_us);
}

void work_left_from_before_a_turn_is_not_counted() {
  Model model([](int) { return 990; });
  model.gpu.enqueue(0, 50'000);
  EXPECT(model.timer.take({0, 1, 0}) == std::vector<double>{1000});
}

void a_turn_drops_its_first_call_and_fills_its_time() {
  Model model([](int call) { return call == 0 ? 7000 : 990; });
  EXPECT(model.timer.take({1, 2, 10'000}) == std::vector<double>(10, 1000));
  EXPECT(model.calls == 11);
}

void a_slow_call_still_gets_its_least_number() {
  Model model([](int) { return 50'000; });
  EXPECT(model.timer.take({0, 2, 10'000}).size() == 2);
}

void warm_up_outlasts_a_plateau_that_looks_settled() {
  Model model([](int call) { return call < 50 ? 4990 : 990; });
  model.timer.warm_up({});
  EXPECT(model.timer.sample() == 1000);
}

void warm_up_goes_on_while_the_latency_falls_but_not_for_ever() {
  Model model([&](int) { return 20'000 / (1 + model.gpu.host_us / 100'000 * model.gpu.host_us / 100'000); });
  model.timer.warm_up({6, 300'000, 1'000'000});
  EXPECT(model.gpu.host_us >= 1'000'000 && model.gpu.host_us < 1'200'000);
}

}  // namespace

int main() {
  no_sample_ends_before_the_device_has_finished();
  work_left_from_before_a_turn_is_not_counted();
  a_turn_drops_its_first_call_and_fills_its_time();
  a_slow_call_still_gets_its_least_number();
  warm_up_outlasts_a_plateau_that_looks_settled();
  warm_up_goes_on_while_the_latency_falls_but_not_for_ever();
}
