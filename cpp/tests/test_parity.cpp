#include <ATen/ops/tensor.h>

#include <cmath>

#include "core/parity.h"
#include "tests/expect.h"

using vitbench::measure;

namespace {

at::Tensor rows(std::vector<double> values, int64_t count) { return at::tensor(values).view({count, -1}); }
bool near(double a, double b) { return std::abs(a - b) < 1e-12; }

void the_worst_image_counts() {
  const auto distance = measure(rows({1, 2, 6, 0}, 2), rows({1, 2, 3, 4}, 2), 2, 2);
  EXPECT(near(distance.error, std::sqrt(25.0 / 2) / 2));
  EXPECT(near(distance.peak_error, 4.0 / (2 + 4)));
  EXPECT(near(*distance.cosine, 0.6));
  EXPECT(distance.max_abs_error == 4 && distance.top1_agreement == 0.5 && distance.mismatches == 0);
}

void each_image_has_its_own_figures() {
  const auto images = measure(rows({2, 4, 6, 0, 1, 1}, 3), rows({1, 2, 3, 4, 0, 0}, 3), 2, 3).images;
  EXPECT(images.size() == 3 && near(*images[0].cosine, 1) && near(*images[1].cosine, 0.6) &&
         !images[2].cosine);
  EXPECT(near(*images[0].size_ratio, 2) && images[0].top_class == 1 && images[1].top_class == 0);
}

void non_finite_values_must_sit_where_the_truths_do() {
  const auto truth = rows({NAN, INFINITY, 1, 2}, 1);
  EXPECT(measure(truth, truth, 1, 1).mismatches == 0);
  EXPECT(measure(truth, truth, 1, 1).error == 0);
  EXPECT(measure(rows({0, -INFINITY, NAN, 2}, 1), truth, 1, 1).mismatches == 3);
}

void a_huge_error_stays_a_number() {
  EXPECT(std::isfinite(measure(rows({1e308, -1e308}, 1), rows({1, 2}, 1), 1, 1).error));
}

void integers_count_only_where_they_are_trusted() {
  const auto actual = rows({1, 9, 9}, 1).to(at::kLong), truth = rows({1, 2, 3}, 1).to(at::kLong);
  EXPECT(measure(actual, truth, 1, 1).mismatches == 2);
  EXPECT(measure(actual, truth, 1, 1, rows({1, 0, 1}, 1).to(at::kBool)).mismatches == 1);
}

void strides_do_not_matter() {
  EXPECT(measure(rows({1, 3, 2, 4}, 2).t(), rows({1, 2, 3, 4}, 2), 1, 2).error == 0);
}

}  // namespace

int main() {
  the_worst_image_counts();
  each_image_has_its_own_figures();
  non_finite_values_must_sit_where_the_truths_do();
  a_huge_error_stays_a_number();
  integers_count_only_where_they_are_trusted();
  strides_do_not_matter();
}
