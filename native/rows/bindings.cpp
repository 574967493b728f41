// The module seqassets._rows. Python is touched only to allocate; all copying runs without the GIL.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>
#include <tuple>

#include "copying.h"
#include "hashing.h"
#include "ragged_column.h"
#include "truncation_guard.h"

namespace py = pybind11;

namespace seqassets::rows {
namespace {

template <typename T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;
using MaybeBuffer = std::optional<py::buffer>;
using ChunkBuffers = std::tuple<std::int64_t, MaybeBuffer, MaybeBuffer, MaybeBuffer, std::int64_t>;

// Rows that have been found and checked, ready to be copied.
class Selection {
 public:
  Selection(std::vector<Row> rows, std::size_t item_size)
      : rows_(std::move(rows)), item_size_(item_size) {
    for (const Row& row : rows_) {
      items_ += row.length;
      longest_ = std::max(longest_, row.length);
      nulls_ += !row.is_valid;
    }
  }

  std::size_t byte_count() const { return items_ * item_size_; }
  std::size_t longest() const { return longest_; }
  std::size_t null_count() const { return nulls_; }
  Array<std::int64_t> lengths() const { return each<std::int64_t>(&Row::length); }
  Array<bool> validity() const { return each<bool>(&Row::is_valid); }

  void copy_to(const py::buffer& target) const {
    const py::buffer_info out = target.request(true);
    if (std::cmp_not_equal(out.size * out.itemsize, byte_count())) {
      throw std::invalid_argument("the target has another size than the rows");
    }
    py::gil_scoped_release unlocked;
    concatenate(rows_, item_size_, static_cast<std::byte*>(out.ptr));
  }

  py::array padded(char kind, std::int64_t filler, bool on_left) const {
    using namespace std;
    const auto is = [&](char wanted, size_t size) { return kind == wanted && item_size_ == size; };
    if (is('i', 1)) return matrix<int8_t, int64_t>(filler, on_left);
    if (is('i', 2)) return matrix<int16_t, int64_t>(filler, on_left);
    if (is('i', 4)) return matrix<int32_t, int64_t>(filler, on_left);
    if (is('i', 8) || is('u', 8)) return matrix<int64_t, int64_t>(filler, on_left);
    if (is('u', 1)) return matrix<uint8_t, int64_t>(filler, on_left);
    if (is('u', 2)) return matrix<uint16_t, int64_t>(filler, on_left);
    if (is('u', 4)) return matrix<uint32_t, int64_t>(filler, on_left);
    if (is('f', 2)) return matrix<uint16_t, uint16_t>(0, on_left).view("float16");
    if (is('f', 4)) return matrix<float, float>(0, on_left);
    if (is('f', 8)) return matrix<double, double>(0, on_left);
    throw std::invalid_argument("only numbers can be padded");
  }

  Array<std::int64_t> attention_mask(bool on_left) const {
    return filled<std::int64_t>([&](std::int64_t* out) { mask(rows_, longest_, on_left, out); });
  }

 private:
  template <typename T, typename Member>
  Array<T> each(Member member) const {
    Array<T> result(static_cast<py::ssize_t>(rows_.size()));
    std::ranges::transform(rows_, result.mutable_data(),
                           [&](const Row& row) { return static_cast<T>(row.*member); });
    return result;
  }

  template <typename From, typename To>
  Array<To> matrix(To filler, bool on_left) const {
    return filled<To>([&](To* out) { pad<From>(rows_, longest_, filler, on_left, out); });
  }

  template <typename T, typename Fill>
  Array<T> filled(Fill fill) const {
    Array<T> result({rows_.size(), longest_});
    T* const out = result.mutable_data();
    {
      py::gil_scoped_release unlocked;
      fill(out);
    }
    return result;
  }

  std::vector<Row> rows_;
  std::size_t item_size_, items_ = 0, longest_ = 0, nulls_ = 0;
};

// A RaggedColumn, and the Python buffers that keep its memory alive.
class Column {
 public:
  Column(std::size_t item_size, std::size_t offset_size, std::size_t row_length,
         const std::vector<ChunkBuffers>& chunks)
      : column_({item_size, offset_size, row_length}, hold(chunks)) {}

  Selection select(const Array<std::int64_t>& numbers) const {
    const std::span wanted(numbers.data(), static_cast<std::size_t>(numbers.size()));
    py::gil_scoped_release unlocked;
    return {column_.find(wanted), column_.layout().item_size};
  }

 private:
  std::vector<Chunk> hold(const std::vector<ChunkBuffers>& chunks) {
    std::vector<Chunk> held;
    for (const auto& [rows, items, offsets, validity, first_bit] : chunks) {
      held.push_back({rows, hold(items), hold(offsets), hold(validity), first_bit});
    }
    return held;
  }

  Bytes hold(const MaybeBuffer& buffer) {
    if (!buffer) return {};
    const py::buffer_info& view = views_.emplace_back(buffer->request());
    if (view.ndim != 1 || view.strides[0] != view.itemsize) {
      throw std::invalid_argument("a buffer is not contiguous");
    }
    return {static_cast<const std::byte*>(view.ptr),
            static_cast<std::size_t>(view.size * view.itemsize)};
  }

  std::vector<py::buffer_info> views_;
  RaggedColumn column_;
};

Array<std::uint64_t> short_hashes(const Array<std::uint8_t>& data,
                                  const Array<std::int64_t>& offsets, std::uint64_t seed) {
  Array<std::uint64_t> result({std::max<py::ssize_t>(offsets.size() - 1, 0), py::ssize_t{2}});
  std::uint64_t* const out = result.mutable_data();
  const std::span bytes(data.data(), static_cast<std::size_t>(data.size()));
  const std::span bounds(offsets.data(), static_cast<std::size_t>(offsets.size()));
  {
    py::gil_scoped_release unlocked;
    hash_pieces(std::as_bytes(bytes), bounds, seed, out);
  }
  return result;
}

}  // namespace
}  // namespace seqassets::rows

PYBIND11_MODULE(_rows, module) {
  using namespace seqassets::rows;
  module.def("guard_mapping", &guard_mapping);
  module.def("short_hashes", &short_hashes);
  module.attr("LONGEST_HASHED") = kLongestHashed;
  py::class_<Selection>(module, "Selection")
      .def_property_readonly("byte_count", &Selection::byte_count)
      .def_property_readonly("longest", &Selection::longest)
      .def_property_readonly("null_count", &Selection::null_count)
      .def("lengths", &Selection::lengths)
      .def("validity", &Selection::validity)
      .def("copy_to", &Selection::copy_to)
      .def("padded", &Selection::padded)
      .def("attention_mask", &Selection::attention_mask);
  py::class_<Column>(module, "Column")
      .def(py::init<std::size_t, std::size_t, std::size_t, const std::vector<ChunkBuffers>&>())
      .def("select", &Column::select, py::keep_alive<0, 1>());
}
