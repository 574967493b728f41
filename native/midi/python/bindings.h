#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <memory>
#include <span>
#include <vector>

#include "piece/errors.h"

namespace midi::python {

namespace py = pybind11;

void bind_pieces(py::module_& module);
void bind_tokens(py::module_& module);
void bind_sampling(py::module_& module);

// Hands a vector's memory to NumPy.
template <class T>
py::array_t<T> to_array(std::vector<T> values) {
  auto owned = std::make_unique<std::vector<T>>(std::move(values));
  const py::capsule owner(owned.get(),
                          [](void* kept) { delete static_cast<std::vector<T>*>(kept); });
  const std::vector<T>& kept = *owned.release();
  return py::array_t<T>(static_cast<py::ssize_t>(kept.size()), kept.data(), owner);
}

// An array's own memory, never a converted copy: the caller keeps the array alive.
template <class T>
std::span<const T> borrow(py::handle object) {
  using Array = py::array_t<T, py::array::c_style>;
  if (!py::isinstance<Array>(object)) throw py::type_error("an array has the wrong type or layout");
  const auto array = py::reinterpret_borrow<py::array>(object);
  if (array.size() == 0) return {};
  expect_intact(reinterpret_cast<uintptr_t>(array.data()) % alignof(T) == 0,
                "a column is misaligned");
  return {static_cast<const T*>(array.data()), static_cast<size_t>(array.size())};
}

auto without_gil(auto work) {
  const py::gil_scoped_release released;
  return work();
}

}  // namespace midi::python
