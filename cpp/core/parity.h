#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace vitbench {

// The values of an output whose true magnitude is from 16^exponent up to 16 times that. Zero is in the
// lowest.
struct Band {
  int exponent = 0;
  std::int64_t values = 0;
  std::int64_t inexact = 0;  // How many of them differ from the truth at all.
  double size = 0;           // The truth's RMS.
  double error = 0;          // The RMS difference.
  double peak_error = 0;     // The largest difference.
};

// One image's part of an output.
struct ImageDistance {
  std::optional<double> cosine;      // Empty where the truth is all zero, like the next.
  std::optional<double> size_ratio;  // Its norm over the truth's.
  std::optional<std::int64_t> top_class;
};

// How far one output lies from the truth. Nothing here says whether that is too far.
struct Distance {
  double error = 0;       // The worst image's RMS difference, over the output's scale.
  double peak_error = 0;  // The worst value's difference, over the scale plus the true value's size.
  double max_abs_error = 0;
  std::optional<double> cosine;          // The worst image's.
  std::optional<double> top1_agreement;  // Only for a matrix with a row an image.
  // Floating outputs: non-finite values that do not sit where the truth's do. Others: unequal values.
  std::int64_t mismatches = 0;
  std::vector<Band> bands;            // Those that hold a value, from the smallest up.
  std::vector<ImageDistance> images;  // Only one, where the output does not divide among the images.
};

// `actual` has the shape of `truth`. `scale` is the RMS of the truth's values across all probes.
// Values of an integer output count only where `trusted` is set, if it is defined.
Distance measure(const at::Tensor& actual, const at::Tensor& truth, double scale, std::int64_t images,
                 const at::Tensor& trusted = {});

}  // namespace vitbench
