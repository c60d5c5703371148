// Eager, and the formats that libtorch has no loader for, enter the core as Python callables.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "core/launch.h"

namespace py = pybind11;

namespace vitbench {
namespace {

py::object to_python(const c10::IValue& value) {
  if (value.isTensor()) return py::cast(value.toTensor());
  if (value.isBool()) return py::bool_(value.toBool());
  if (value.isInt()) return py::int_(value.toInt());
  if (value.isDouble()) return py::float_(value.toDouble());
  if (value.isString()) return py::str(value.toStringRef());
  if (value.isNone()) return py::none();
  if (value.isGenericDict()) {
    py::dict items;
    for (const auto& entry : value.toGenericDict()) items[to_python(entry.key())] = to_python(entry.value());
    return items;
  }
  py::list items;
  for (const auto& item : value.isTuple() ? value.toTupleRef().elements().asArrayRef() : value.toListRef()) {
    items.append(to_python(item));
  }
  if (value.isTuple()) return py::tuple(items);
  return items;
}

class PythonSubject final : public Subject {
 public:
  PythonSubject(py::object callable, py::object flatten)
      : callable_(std::move(callable)), flatten_(std::move(flatten)) {}

  void bind(const c10::IValue& inputs) override { arguments_ = to_python(inputs); }

  void call() override {
    returned_ = py::object();
    returned_ = py::reinterpret_steal<py::object>(PyObject_CallObject(callable_.ptr(), arguments_.ptr()));
    if (!returned_) throw py::error_already_set();
  }

  std::vector<Output> outputs() const override {
    // It is asked after every timed call, so the usual result does without Python.
    if (py::detail::make_caster<at::Tensor>().load(returned_, /*convert=*/false))
      return {{"", returned_.cast<at::Tensor>()}};
    std::vector<Output> outputs;
    for (auto& [name, value] : flatten_(returned_).cast<std::vector<std::pair<std::string, at::Tensor>>>()) {
      outputs.push_back({name, value});
    }
    return outputs;
  }

  std::unique_ptr<Subject> for_another_caller() const override;

  void while_others_call(const std::function<void()>& wait) const override {
    const py::gil_scoped_release released;
    wait();
  }

 private:
  py::object callable_, flatten_, arguments_, returned_;
};

// A subject on a thread that Python did not start. It holds the GIL only while it is in Python.
class PythonCaller final : public Subject {
 public:
  explicit PythonCaller(const PythonSubject& shared) : subject_(shared) {}

  void bind(const c10::IValue& inputs) override {
    const py::gil_scoped_acquire held;
    subject_.bind(inputs);
  }

  void call() override {
    const py::gil_scoped_acquire held;
    subject_.call();
  }

  std::vector<Output> outputs() const override {
    const py::gil_scoped_acquire held;
    return subject_.outputs();
  }

 private:
  // In this order, the subject is made and ended under the GIL, and Python takes all calls for one thread's.
  py::gil_scoped_acquire thread_state_;
  PythonSubject subject_;
  py::gil_scoped_release released_;
};

std::unique_ptr<Subject> PythonSubject::for_another_caller() const {
  return std::make_unique<PythonCaller>(*this);
}

void launch_python(const std::string& job_file, const py::object& load, const py::object& flatten) {
  launch(read_job(job_file), [&](c10::Device) { return std::make_unique<PythonSubject>(load(), flatten); });
}

}  // namespace
}  // namespace vitbench

PYBIND11_MODULE(_vitbench_core, module) {
  module.def(
      "launch", vitbench::launch_python, py::arg("job_file"), py::arg("load"), py::arg("flatten"),
      "Runs a job on the callable that `load()` returns. `flatten` gives a result's (name, tensor) pairs.");
}
