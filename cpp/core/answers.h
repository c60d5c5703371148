#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <ostream>

namespace vitbench {

using Json = nlohmann::ordered_json;

// One line, flushed, so that it outlives a crash. Its `event` says which other keys it has:
//
//   libtorch     the `files` of torch that it has loaded
//   started      none. The device is ready
//   enter        `stage` and `probe`, before the step, so that a crash names its stage
//   loaded       `wall_us`, and the `self_allocated_bytes` of a package's weights
//   check        `stage`, `probe`, `wall_us` and `outputs`, each with `dtype`, `shape` and `distance`; and
//                by index `changed_inputs`, `views_of_inputs` and `overwritten_outputs`. The worst answers
//                of the warm-up and of the timing stand for all their `calls`, with `differing_calls`
//                `kept_answer` names the files of one whose `distance` is `provisional`
//   refusal      `stage`, `probe`, `message` and `gpu`: a call raised at another shape
//   withheld     `stage` and `probe`: a hazard that was not tried
//   gpu          before `raised`: the card's `error`, or else its `free_bytes` and `total_bytes`
//   warm         `calls`, `calls_until_steady` and `startup_us`
//   turn         `wall_us` and `running_us`, a sample a call. On a GPU also `enqueue_us`, and with a graph
//                `replay_us`. For memory, the `added_bytes` of a call and the `kept_bytes` of earlier ones
//   checked      none. Every check is done, and turns at other shapes may follow
//   device       `device_us`, a sample a call
//   energy       the mean `call_us` of calls made back to back
//   memory       `peak_device_bytes`
//   answers      `caller`, `probe`, how many `calls` gave the same bits, and `outputs` if those are new
//   overwritten  how many `calls` had their answer changed while its caller held it
//   stretch      `wall_us`; `latencies`, as pairs of microseconds and calls; `heap_bytes`,
//                `resident_bytes` and `device_bytes`
//   raised       the end, with a `message`
//   done         the end
inline void write(std::ostream& answers, const Json& line) {
  answers << line.dump(-1, ' ', false, Json::error_handler_t::replace) << std::endl;
}

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace vitbench
