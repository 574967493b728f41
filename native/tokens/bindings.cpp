// The module seqassets._tokens. All work on rows runs without the GIL.
#include <pybind11/functional.h>
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "passages.h"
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

// An array that takes over the vector's memory.
template <typename Item, typename Vector>
Array<Item> as_array(Vector&& items) {
  auto* const kept = new Vector(std::move(items));
  const py::capsule owner(kept, [](void* own) { delete static_cast<Vector*>(own); });
  const auto count = static_cast<py::ssize_t>(kept->size() * sizeof(*kept->data()) / sizeof(Item));
  return Array<Item>(count, reinterpret_cast<const Item*>(kept->data()), owner);
}

WordCache make_cache(const Bytes& ends_word, bool at_line_breaks, std::size_t most_bytes) {
  return {{{view(ends_word).begin(), view(ends_word).end()}, at_line_breaks}, most_bytes};
}

Numbers word_offsets(const WordCache& cache, const Bytes& bytes, const Numbers& offsets) {
  const Texts texts = texts_of(bytes, offsets);
  return as_array<std::int64_t>(without_gil([&] { return cache.cuts().word_offsets(texts); }));
}

py::tuple encode(WordCache& cache, const Bytes& bytes, const Numbers& offsets,
                 const py::function& encode_words, std::size_t threads, bool by_word) {
  const Texts texts = texts_of(bytes, offsets);
  const auto words = without_gil([&] { return cache.look_up(texts, threads, by_word); });
  const auto encoded = encode_words(words).cast<std::pair<Array<Id>, Numbers>>();
  auto found = without_gil([&] { return cache.learn(view(encoded.first), view(encoded.second)); });
  Array<Id> ids(found.back());
  without_gil([&, out = ids.mutable_data()] { cache.write(out); });
  return py::make_tuple(ids, as_array<std::int64_t>(std::move(found)));
}

py::tuple passages(const Bytes& bytes, const Numbers& offsets, std::int64_t size,
                   std::int64_t overlap, const Numbers& word_starts, const Numbers& tokens_before,
                   const decltype(Cutting::excess)& excess, const Numbers& fitting) {
  const Texts texts = texts_of(bytes, offsets);
  Cutting cutting{size, overlap, {view(word_starts), view(tokens_before)}, {}};
  std::unordered_map<std::int64_t, std::int64_t> stops_that_fit;
  const Offsets pairs = view(fitting);
  for (std::size_t n = 0; n + 1 < pairs.size(); n += 2) stops_that_fit[pairs[n]] = pairs[n + 1];
  if (excess) {
    cutting.excess = [&](std::int64_t start, std::int64_t stop) {
      return stops_that_fit[start] == stop ? 0 : excess(start, stop);
    };
  }
  auto found = without_gil([&] { return cut_passages(texts, cutting); });
  std::vector<std::int64_t> edges{0};
  for (const Passage& each : found)
    edges.push_back(edges.back() + each.stop_byte - each.first_byte);
  Bytes joined(edges.back());
  for (std::size_t n = 0; n < found.size(); ++n) {
    std::copy(bytes.data() + found[n].first_byte, bytes.data() + found[n].stop_byte,
              joined.mutable_data() + edges[n]);
  }
  return py::make_tuple(as_array<std::int64_t>(std::move(found)), joined,
                        as_array<std::int64_t>(std::move(edges)));
}

}  // namespace

PYBIND11_MODULE(_tokens, module) {
  py::class_<WordCache>(module, "WordCache")
      .def(py::init(&make_cache))
      .def("word_offsets", &word_offsets)
      .def("encode", &encode, py::arg(), py::arg(), py::arg(), py::arg(), py::arg() = false);
  module.def("passages", &passages);
}

}  // namespace seqassets::tokens
