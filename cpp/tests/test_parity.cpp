#include <ATen/ops/tensor.h>

#include <cmath>

#include "core/parity.h"
#include "tests/expect.h"

using namespace vitbench;

namespace {

at::Tensor rows(std::vector<float> values, int64_t count) { return at::tensor(values).view({count, -1}); }
bool near(double a, double b) { return std::abs(a - b) < 1e-6; }

Expected due(const at::Tensor& truth, const at::Tensor& noise) {
  const auto kept = truth.is_floating_point() ? noise.to(at::kBFloat16) : noise.to(at::kBool);
  return {truth.sizes().vec(), "", truth.unsqueeze(1), kept.unsqueeze(1)};
}

Distance distance(const at::Tensor& own, const at::Tensor& truth, double noise = 1) {
  return *measure({own}, {due(truth, truth.new_full(truth.sizes(), noise))}, {2}).at(0);
}

void the_worst_image_counts() {
  const auto found = distance(rows({1, 2, 6, 0}, 2), rows({1, 2, 3, 4}, 2), 0.5);
  EXPECT(near(found.rms, std::sqrt(25.0 / 2) / 0.5) && found.worst == 8 && found.max_abs_error == 4);
  EXPECT(found.images[0].error == 0 && near(found.images[1].error, std::sqrt(25.0 / 2) / 2));
  EXPECT(near(*found.images[1].cosine, 0.6) && near(found.images[1].size / found.images[1].true_size, 1.2));
  EXPECT(found.images[0].agreement == 1 && found.images[1].agreement == 0);
}

void each_value_has_its_own_noise() {
  const auto found =
      measure({rows({604, 0.75}, 1)}, {due(rows({600, 0.5}, 1), rows({4, 0.0078125}, 1))}, {1});
  EXPECT(found[0]->worst == 32);
}

void non_finite_values_must_sit_where_the_truths_do() {
  const auto truth = rows({NAN, INFINITY, 1, 2}, 1);
  EXPECT(distance(truth, truth).mismatches == 0 && distance(truth, truth).rms == 0);
  EXPECT(distance(rows({0, -INFINITY, NAN, 2}, 1), truth).mismatches == 3);
}

void a_huge_error_stays_a_number() {
  EXPECT(std::isfinite(distance(rows({3e38, -3e38}, 1), rows({1, 2}, 1), 1e-37).rms));
}

void a_label_may_differ_only_at_a_tie() {
  const auto found = measure({rows({1, 9, 9}, 1).to(at::kLong)},
                             {due(rows({1, 2, 3}, 1).to(at::kLong), rows({0, 1, 0}, 1))}, {1});
  EXPECT(found[0]->mismatches == 1 && found[0]->tied_labels == 1);
}

void strides_do_not_matter() { EXPECT(distance(rows({1, 3, 2, 4}, 2).t(), rows({1, 2, 3, 4}, 2)).rms == 0); }

void another_shape_has_no_distance() {
  EXPECT(!measure({rows({1, 2}, 2)}, {due(rows({1, 2}, 1), rows({1, 1}, 1))}, {1})[0]);
}

}  // namespace

int main() {
  the_worst_image_counts();
  each_value_has_its_own_noise();
  non_finite_values_must_sit_where_the_truths_do();
  a_huge_error_stays_a_number();
  a_label_may_differ_only_at_a_tie();
  strides_do_not_matter();
  another_shape_has_no_distance();
}
