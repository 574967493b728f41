// The module seqassets._bits. It works without the GIL.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "tanimoto.h"

namespace py = pybind11;

namespace seqassets::bits {
namespace {

using Words = py::array_t<std::uint64_t, py::array::c_style>;
using Doubles = py::array_t<double, py::array::c_style>;

Fingerprints fingerprints_of(const Words& matrix) {
  if (matrix.ndim() != 2) throw std::invalid_argument("fingerprints are the rows of a matrix");
  return {{matrix.data(), static_cast<std::size_t>(matrix.size())},
          static_cast<std::size_t>(matrix.shape(1))};
}

py::tuple find_pairs(const Words& queries, const Words& targets, const Doubles& least,
                     bool only_best) {
  const Fingerprints own = fingerprints_of(queries), others = fingerprints_of(targets);
  const std::span thresholds(least.data(), static_cast<std::size_t>(least.size()));
  Pairs found;
  {
    py::gil_scoped_release unlocked;
    found = similar_pairs(own, others, thresholds, only_best);
  }
  const auto copied = [](const auto& values) {
    return py::array(std::ssize(values), values.data());
  };
  return py::make_tuple(copied(found.queries), copied(found.targets), copied(found.similarities));
}

}  // namespace
}  // namespace seqassets::bits

PYBIND11_MODULE(_bits, module) { module.def("similar_pairs", seqassets::bits::find_pairs); }
