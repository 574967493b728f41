// The module seqassets._fasttext. Rows are scored without the GIL.
#include <pybind11/functional.h>
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <mutex>

#include "column.h"
#include "scorer.h"

namespace py = pybind11;

namespace seqassets::fasttext {
namespace {

template <typename T>
using Array = py::array_t<T, py::array::c_style>;

template <typename T>
std::span<const T> view(const Array<T>& array) {
  return {array.data(), static_cast<std::size_t>(array.size())};
}

std::string_view as_text(const Array<std::uint8_t>& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), static_cast<std::size_t>(bytes.size())};
}

// Threads take turns, because every text changes the cache.
struct SharedScorer {
  Scorer scorer;
  std::mutex turn;
};

py::tuple predict(SharedScorer& shared, const Array<std::uint8_t>& bytes,
                  const Array<std::int64_t>& starts, const Array<std::int64_t>& stops,
                  std::optional<std::size_t> label) {
  text::Column rows;
  rows.add({as_text(bytes), {}, view(starts), view(stops)});
  Array<std::int64_t> label_array(starts.size());
  Array<double> score_array(starts.size());
  std::int64_t* labels = label_array.mutable_data();
  double* scores = score_array.mutable_data();
  {
    py::gil_scoped_release unlocked;
    const std::lock_guard lock(shared.turn);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const auto found = shared.scorer.predict(rows[row].bytes, label);
      labels[row] = found ? static_cast<std::int64_t>(found->label) : -1;
      scores[row] = found ? found->score : 0;
    }
  }
  return py::make_tuple(label_array, score_array);
}

py::list labels(const Model& model) {
  py::list names;
  for (const auto name : std::span(model.entries).subspan(model.word_count)) {
    names.append(py::bytes(name));
  }
  return names;
}

}  // namespace
}  // namespace seqassets::fasttext

PYBIND11_MODULE(_fasttext, module) {
  using namespace seqassets::fasttext;
  py::register_exception<BadModel>(module, "BadModel");
  py::class_<Model>(module, "Model")
      .def(py::init([](const Array<std::uint8_t>& bytes) { return Model(as_text(bytes)); }),
           py::arg("file").noconvert(), py::keep_alive<1, 2>())
      .def_property_readonly("labels", labels);
  const auto make = [](const Model& model, std::size_t cache_bytes, bool lowers_ascii,
                       decltype(Spelling::respell) respell) {
    return new SharedScorer{Scorer(model, cache_bytes, {lowers_ascii, std::move(respell)}), {}};
  };
  py::class_<SharedScorer>(module, "Scorer")
      .def(py::init(make), py::keep_alive<1, 2>())
      .def("predict", predict);
}
