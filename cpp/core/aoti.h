#pragma once

#include <filesystem>
#include <memory>

#include "core/subject.h"

namespace vitbench {

std::unique_ptr<Subject> load_aoti(const std::filesystem::path& file, c10::Device device);

}  // namespace vitbench
