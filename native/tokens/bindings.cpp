// The module seqassets._tokens. All work on rows runs without the GIL.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "word_cache.h"

namespace py = pybind11;

namespace seqassets::tokens {
namespace {

template <typename T>
using Array = py::array_t<T, py::array::c_style>;
using Bytes = Array<std::uint8_t>;
using Numbers = Array<std::int64_t>;

template <typename T>
std::span<const T> view(const Array<T>& array) {
  return {array.data(), static_cast<std::size_t>(array.size())};
}

Texts texts_of(const Bytes& bytes, const Numbers& offsets) {
  return {{reinterpret_cast<const char*>(bytes.data()), view(bytes).size()}, view(offsets)};
}

auto without_gil(const auto& work) {
  py::gil_scoped_release unlocked;
  return work();
}

WordCache make_cache(const Bytes& ends_word, bool at_line_breaks, std::size_t most_bytes) {
  return {{{view(ends_word).begin(), view(ends_word).end()}, at_line_breaks}, most_bytes};
}

Numbers word_offsets(const WordCache& cache, const Bytes& bytes, const Numbers& offsets) {
  const Texts texts = texts_of(bytes, offsets);
  const auto found = without_gil([&] { return cache.cuts().word_offsets(texts); });
  return Numbers(std::ssize(found), found.data());
}

py::tuple encode(WordCache& cache, const Bytes& bytes, const Numbers& offsets,
                 const py::function& encode_words, std::size_t threads) {
  const Texts texts = texts_of(bytes, offsets);
  const auto words = without_gil([&] { return cache.look_up(texts, threads); });
  const auto encoded = encode_words(words).cast<std::pair<Array<Id>, Numbers>>();
  const auto found =
      without_gil([&] { return cache.learn(view(encoded.first), view(encoded.second)); });
  Array<Id> ids(found.back());
  without_gil([&, out = ids.mutable_data()] { cache.write(out); });
  return py::make_tuple(ids, Numbers(std::ssize(found), found.data()));
}

}  // namespace

PYBIND11_MODULE(_tokens, module) {
  py::class_<WordCache>(module, "WordCache")
      .def(py::init(&make_cache))
      .def("word_offsets", &word_offsets)
      .def("encode", &encode);
}

}  // namespace seqassets::tokens
