#include "core/parity.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace vitbench {
namespace {

using Values = std::span<const double>;

// Keeps a square, and a sum of squares, inside a double.
constexpr double kHuge = 1e100;
// 16 to this power, and its inverse, lie beyond the range of float32.
constexpr int kFurthestBand = 33;

at::Tensor as_doubles(const at::Tensor& tensor) { return tensor.cpu().to(at::kDouble).contiguous(); }

Values values_of(const at::Tensor& doubles) {
  return {doubles.const_data_ptr<double>(), static_cast<std::size_t>(doubles.numel())};
}

void add_image(Distance& distance, Values actual, Values truth, double scale) {
  double squares = 0, dot = 0, actual_squares = 0, truth_squares = 0;
  for (std::size_t i = 0; i < truth.size(); ++i) {
    if (!std::isfinite(actual[i]) || !std::isfinite(truth[i])) {
      distance.mismatches += !(actual[i] == truth[i] || (std::isnan(actual[i]) && std::isnan(truth[i])));
      continue;
    }
    const double a = std::clamp(actual[i], -kHuge, kHuge), t = std::clamp(truth[i], -kHuge, kHuge);
    const double difference = std::abs(a - t);
    squares += difference * difference;
    dot += a * t;
    actual_squares += a * a;
    truth_squares += t * t;
    distance.max_abs_error = std::max(distance.max_abs_error, difference);
    distance.peak_error = std::max(distance.peak_error, difference / (scale + std::abs(t)));
  }
  distance.error = std::max(distance.error, std::sqrt(squares / truth.size()) / scale);
  ImageDistance& image = distance.images.emplace_back();
  if (truth_squares > 0) {
    const double cosine = actual_squares > 0 ? dot / std::sqrt(actual_squares) / std::sqrt(truth_squares) : 0;
    distance.cosine = std::min(distance.cosine.value_or(1), cosine);
    image.cosine = cosine;
    image.size_ratio = std::min(kHuge, std::sqrt(actual_squares) / std::sqrt(truth_squares));
  }
}

std::vector<Band> bands_of(Values actual, Values truth) {
  std::array<Band, 2 * kFurthestBand + 1> sums;
  for (std::size_t i = 0; i < truth.size(); ++i) {
    if (!std::isfinite(actual[i]) || !std::isfinite(truth[i])) continue;
    const double a = std::clamp(actual[i], -kHuge, kHuge), t = std::clamp(truth[i], -kHuge, kHuge);
    const int exponent = std::clamp(std::ilogb(t) >> 2, -kFurthestBand, kFurthestBand);
    Band& band = sums[exponent + kFurthestBand];
    band.exponent = exponent;
    band.values += 1;
    band.inexact += a != t;
    band.size += t * t;
    band.error += (a - t) * (a - t);
    band.peak_error = std::max(band.peak_error, std::abs(a - t));
  }
  std::vector<Band> bands;
  for (Band band : sums) {
    if (band.values == 0) continue;
    band.size = std::sqrt(band.size / band.values);
    band.error = std::sqrt(band.error / band.values);
    bands.push_back(band);
  }
  return bands;
}

auto top1(Values values) { return std::max_element(values.begin(), values.end()) - values.begin(); }

}  // namespace

Distance measure(const at::Tensor& actual, const at::Tensor& truth, double scale, std::int64_t images,
                 const at::Tensor& trusted) {
  Distance distance;
  if (truth.numel() == 0) return distance;
  if (!truth.is_floating_point()) {
    const auto unequal = actual.cpu().ne(truth);
    distance.mismatches = (trusted.defined() ? unequal.logical_and(trusted) : unequal).sum().item<int64_t>();
    return distance;
  }

  const auto actual_doubles = as_doubles(actual), truth_doubles = as_doubles(truth);
  const std::int64_t rows = truth.dim() > 0 && truth.size(0) % images == 0 ? images : 1;
  const std::int64_t width = truth.numel() / rows;
  const bool has_classes = truth.dim() == 2 && truth.size(0) == images && width > 1;
  double agreeing = 0;
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto a = values_of(actual_doubles).subspan(row * width, width);
    const auto t = values_of(truth_doubles).subspan(row * width, width);
    add_image(distance, a, t, scale);
    agreeing += top1(a) == top1(t);
    if (has_classes) distance.images.back().top_class = top1(a);
  }
  distance.bands = bands_of(values_of(actual_doubles), values_of(truth_doubles));
  if (has_classes) distance.top1_agreement = agreeing / rows;
  return distance;
}

}  // namespace vitbench
