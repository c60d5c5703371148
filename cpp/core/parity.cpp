#include "core/parity.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cdist.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <span>

namespace vitbench {
namespace {

constexpr std::int64_t kMostColumnsMatched = 256;
constexpr double kWeightOfALabel = 10;
constexpr std::int64_t kWithoutMatrixProducts = 2;

// As [images, rows, values], on the CPU and in the truth's type.
at::Tensor arranged(const at::Tensor& output, const Expected& wanted) {
  const auto images = wanted.truth.size(0), rows = wanted.truth.size(1);
  const auto moved = wanted.row_axis < 0 ? output : output.movedim(wanted.row_axis, images > 1 ? 1 : 0);
  return moved.reshape({images, rows, output.numel() / std::max<std::int64_t>(1, images * rows)})
      .slice(2, 0, std::nullopt, wanted.stride)
      .to(at::kCPU, wanted.truth.scalar_type())
      .contiguous();
}

at::Tensor to_match(const at::Tensor& rows, const Expected& wanted) {
  const auto some = [step = (rows.size(2) - 1) / kMostColumnsMatched + 1](const at::Tensor& all) {
    return all.slice(2, 0, std::nullopt, step).to(at::kDouble);
  };
  const auto kept = some(rows).nan_to_num(0, 0, 0);
  return wanted.truth.is_floating_point() ? kept.div(std::get<0>(some(wanted.noise).median(1, true)))
                                          : kept.mul(kWeightOfALabel);
}

// Within the tie of the rows from `first` to `end`, the nearest are paired first.
void pair_up(const at::Tensor& actual, const at::Tensor& truth, std::int64_t first, std::int64_t end,
             std::int64_t* order) {
  const auto count = end - first;
  const auto apart =
      at::cdist(truth.slice(0, first, end), actual.slice(0, first, end), 2, kWithoutMatrixProducts);
  const auto ranked = apart.flatten().argsort(/*stable=*/true, 0, /*descending=*/false);
  std::vector<bool> is_placed(count), is_taken(count);
  for (const auto pair : std::span(ranked.const_data_ptr<std::int64_t>(), count * count)) {
    if (is_placed[pair / count] || is_taken[pair % count]) continue;
    is_placed[pair / count] = is_taken[pair % count] = true;
    order[first + pair / count] = first + pair % count;
  }
}

// For each row of the truth, which row of the answer it is.
at::Tensor order_of(const at::Tensor& actual, const at::Tensor& truth, const at::Tensor& ties) {
  const auto rows = ties.size(1);
  const auto order = at::arange(rows, at::kLong).repeat({ties.size(0), 1});
  const auto numbers = ties.accessor<std::int64_t, 2>();
  for (std::int64_t image = 0; image < ties.size(0); ++image) {
    for (std::int64_t first = 0, end = 0; first < rows; first = end) {
      while (end < rows && numbers[image][end] == numbers[image][first]) ++end;
      if (numbers[image][first] > 0)
        pair_up(actual[image], truth[image], first, end, order[image].data_ptr<std::int64_t>());
    }
  }
  return order;
}

// A row's box, score and label move as one. Returns how many rows of each output were moved.
std::vector<std::int64_t> put_in_the_truths_order(std::vector<at::Tensor>& answer,
                                                  const Expectations& expected) {
  std::map<std::vector<std::int64_t>, std::vector<std::size_t>> together;
  for (std::size_t i = 0; i < answer.size(); ++i) {
    if (answer[i].defined() && expected[i]->ties.defined())
      together[expected[i]->ties.sizes().vec()].push_back(i);
  }
  std::vector<std::int64_t> moved(answer.size());
  for (const auto& [shape, outputs] : together) {
    std::vector<at::Tensor> actual, truth;
    for (const auto i : outputs) {
      actual.push_back(to_match(answer[i], *expected[i]));
      truth.push_back(to_match(expected[i]->truth, *expected[i]));
    }
    const auto order = order_of(at::cat(actual, 2), at::cat(truth, 2), expected[outputs[0]]->ties);
    for (const auto i : outputs) {
      answer[i] = answer[i].gather(1, order.unsqueeze(2).expand_as(answer[i]));
      moved[i] = order.ne(at::arange(shape[1], at::kLong)).sum().item<std::int64_t>();
    }
  }
  return moved;
}

void add_labels(Distance& distance, const at::Tensor& actual, const at::Tensor& truth,
                const at::Tensor& tied) {
  const auto unequal = actual.ne(truth);
  const auto excused = unequal.logical_and(tied).count_nonzero().item<std::int64_t>();
  const auto wrong = unequal.count_nonzero().item<std::int64_t>() - excused;
  distance.tied_labels += excused;
  distance.mismatches += wrong;
  distance.images.emplace_back().agreement = 1 - static_cast<double>(wrong) / truth.numel();
}

void add_values(Distance& distance, std::span<const float> actual, std::span<const float> truth,
                const at::BFloat16* noise, double scale) {
  double squares = 0, in_noise = 0, dot = 0, own_squares = 0, true_squares = 0;
  for (std::size_t i = 0; i < truth.size(); ++i) {
    const double a = actual[i], t = truth[i];
    if (!std::isfinite(a) || !std::isfinite(t)) {
      distance.mismatches += !(a == t || (std::isnan(a) && std::isnan(t)));
      continue;
    }
    const double gap = std::abs(a - t), times = gap / static_cast<float>(noise[i]);
    squares += gap * gap;
    in_noise += times * times;
    dot += a * t;
    own_squares += a * a;
    true_squares += t * t;
    distance.max_abs_error = std::max(distance.max_abs_error, gap);
    distance.worst = std::max(distance.worst, times);
  }
  const auto rms = [&](double sum) { return std::sqrt(sum / truth.size()); };
  distance.rms = std::max(distance.rms, rms(in_noise));
  ImageDistance& image = distance.images.emplace_back();
  image.error = rms(squares) / scale;
  image.size = rms(own_squares) / scale;
  image.true_size = rms(true_squares) / scale;
  if (true_squares > 0) image.cosine = own_squares > 0 ? dot / std::sqrt(own_squares * true_squares) : 0;
}

auto top_class(std::span<const float> scores) { return std::ranges::max_element(scores) - scores.begin(); }

Distance distance_of(const at::Tensor& actual, const Expected& wanted, double scale) {
  Distance distance;
  for (std::int64_t image = 0; actual.numel() > 0 && image < actual.size(0); ++image) {
    if (!wanted.truth.is_floating_point()) {
      add_labels(distance, actual[image], wanted.truth[image], wanted.noise[image]);
      continue;
    }
    const std::size_t count = actual[image].numel();
    const std::span values(actual[image].const_data_ptr<float>(), count);
    const std::span truth(wanted.truth[image].const_data_ptr<float>(), count);
    add_values(distance, values, truth, wanted.noise[image].const_data_ptr<at::BFloat16>(), scale);
    if (wanted.shape.size() == 2 && wanted.shape[0] == actual.size(0) && count > 1)
      distance.images.back().agreement = top_class(values) == top_class(truth);
  }
  return distance;
}

}  // namespace

Expectations expectations_from(const c10::IValue& saved) {
  Expectations expectations;
  for (const auto& item : saved.toListRef()) {
    auto& wanted = expectations.emplace_back();
    if (item.isNone()) continue;
    const auto fields = item.toGenericDict();
    const c10::IValue shape = fields.at("shape"), ties = fields.at("ties");
    wanted.emplace();
    for (const auto& side : shape.toTupleRef().elements()) wanted->shape.push_back(side.toInt());
    wanted->dtype = fields.at("dtype").toStringRef();
    wanted->truth = fields.at("truth").toTensor().contiguous();
    wanted->noise = fields.at("noise").toTensor().contiguous();
    if (!ties.isNone()) wanted->ties = ties.toTensor();
    wanted->row_axis = fields.at("row_axis").toInt();
    wanted->stride = fields.at("stride").toInt();
  }
  return expectations;
}

std::vector<std::optional<Distance>> measure(const std::vector<at::Tensor>& outputs,
                                             const Expectations& expected,
                                             const std::vector<double>& scales) {
  std::vector<std::optional<Distance>> distances(outputs.size());
  if (outputs.size() != expected.size()) return distances;
  std::vector<at::Tensor> answer(outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (expected[i] && outputs[i].sizes() == at::IntArrayRef(expected[i]->shape))
      answer[i] = arranged(outputs[i], *expected[i]);
  }
  const auto moved = put_in_the_truths_order(answer, expected);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!answer[i].defined()) continue;
    distances[i] = distance_of(answer[i], *expected[i], scales.at(i));
    distances[i]->moved_rows = moved[i];
    distances[i]->provisional = expected[i]->provisional;
  }
  return distances;
}

}  // namespace vitbench
