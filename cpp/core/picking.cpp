#include "core/picking.h"

#include "core/comparison.h"

namespace vitbench {
namespace {

class Picking final : public Subject {
 public:
  Picking(std::unique_ptr<Subject> whole, const Job& job) : whole_(std::move(whole)), job_(job) {}

  void call() override { whole_->call(); }
  void after_call() override { whole_->after_call(); }
  void bind(const c10::IValue& inputs) override { whole_->bind(inputs); }

  std::vector<Output> outputs() const override {
    const auto all = whole_->outputs();
    if (all.size() != job_.all_outputs.size()) return all;
    const auto ordered = in_order(all, job_.all_outputs);
    std::vector<Output> kept;
    for (const std::size_t index : job_.kept_outputs) kept.push_back({"", ordered.at(index).value});
    return kept;
  }

  std::optional<std::int64_t> self_allocated_bytes(c10::Device device) override {
    return whole_->self_allocated_bytes(device);
  }
  std::unique_ptr<Subject> for_another_caller() const override {
    return std::make_unique<Picking>(whole_->for_another_caller(), job_);
  }
  void while_others_call(const std::function<void()>& wait) const override {
    whole_->while_others_call(wait);
  }

 private:
  const std::unique_ptr<Subject> whole_;
  const Job& job_;
};

}  // namespace

std::unique_ptr<Subject> with_kept_outputs(std::unique_ptr<Subject> subject, const Job& job) {
  if (job.all_outputs.empty()) return subject;
  return std::make_unique<Picking>(std::move(subject), job);
}

}  // namespace vitbench
