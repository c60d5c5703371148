#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <ostream>

namespace vitbench {

using Json = nlohmann::ordered_json;

// One line, flushed, so that it outlives a crash. docs/runner.md describes the lines.
inline void write(std::ostream& answers, const Json& line) {
  answers << line.dump(-1, ' ', false, Json::error_handler_t::replace) << std::endl;
}

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace vitbench
