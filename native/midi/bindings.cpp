// The module seqassets.midi._core. Its stub, _core.pyi, documents it.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <memory>

#include "files/bars.h"
#include "files/jagged.h"
#include "files/smf_writer.h"
#include "piece/builder.h"
#include "sampling/batch.h"
#include "tokens/decoder.h"
#include "tokens/encoder.h"

namespace py = pybind11;

namespace midi {
namespace {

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

using Remarks = std::vector<std::pair<size_t, std::string>>;

Bytes bytes_of(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

py::dict to_columns(PieceBatch batch) {
  py::dict columns;
  const auto hand_over = [&](const char* name, auto& lists) {
    columns[name] =
        py::make_tuple(to_array(std::move(lists.offsets)), to_array(std::move(lists.values)));
  };
  for_each_column(hand_over, batch);
  return columns;
}

Programs programs_for(bool as_midigpt) {
  return as_midigpt ? Programs::per_chunk : Programs::shared;
}

py::tuple read_many(const py::array& offsets_array, const py::array& data_array, const auto& read) {
  const auto offsets = borrow<int64_t>(offsets_array);
  const auto data = borrow<uint8_t>(data_array);
  PieceBatch batch;
  std::vector<uint64_t> hashes;
  Remarks rejects;
  Remarks all_warnings;
  without_gil([&] {
    for (size_t row = 0; row + 1 < offsets.size(); ++row) {
      const auto first = static_cast<size_t>(offsets[row]);
      const auto end = static_cast<size_t>(offsets[row + 1]);
      expect_intact(first <= end && end <= data.size(), "a file lies outside its column");
      try {
        Warnings warnings;
        const Piece piece = read(data.subspan(first, end - first), warnings);
        if (piece.note_count() == 0) throw Unreadable("no notes");
        append(batch, piece);
        hashes.push_back(notes_hash(piece));
        for (const std::string_view warning : warnings) all_warnings.emplace_back(row, warning);
      } catch (const Unreadable& reason) {
        rejects.emplace_back(row, reason.what());
      }
    }
  });
  return py::make_tuple(to_columns(std::move(batch)), to_array(std::move(hashes)), rejects,
                        all_warnings);
}

auto describe_tracks(const Piece& piece) {
  std::vector<std::tuple<int, bool, size_t>> tracks;
  const size_t bars = piece.bar_count();
  for (size_t track = 0; track < piece.track_count(); ++track) {
    const size_t notes = piece.cells[(track + 1) * bars] - piece.cells[track * bars];
    tracks.emplace_back(piece.instrument[track], piece.is_drum[track], notes);
  }
  return tracks;
}

void bind_pieces(py::module_& module) {
  py::class_<Piece>(module, "Piece")
      .def_property_readonly("note_count", &Piece::note_count)
      .def_property_readonly("bar_count", &Piece::bar_count)
      .def_property_readonly("tracks", &describe_tracks)
      .def("to_midi", [](const Piece& piece) {
        return py::bytes(without_gil([&] { return write_midi(piece); }));
      });

  const auto read_one = [](const py::bytes& file, bool as_midigpt) {
    const Bytes bytes = bytes_of(file);
    Warnings warnings;
    const Programs programs = programs_for(as_midigpt);
    Piece piece = without_gil([&] { return read_midi(bytes, warnings, programs); });
    return std::pair(std::move(piece), std::vector(warnings.begin(), warnings.end()));
  };
  module.def("read_midi", read_one, py::arg("file"), py::arg("as_midigpt") = false);
  const auto read_files = [](const py::array& offsets, const py::array& data, bool as_midigpt) {
    return read_many(offsets, data, [&](Bytes file, Warnings& warnings) {
      return read_midi(file, warnings, programs_for(as_midigpt));
    });
  };
  module.def("read_midi_files", read_files, py::arg("offsets"), py::arg("data"),
             py::arg("as_midigpt") = false);
  module.def("read_jagged_records", [](const py::array& offsets, const py::array& data) {
    return read_many(offsets, data, read_jagged_record);
  });

  PYBIND11_NUMPY_DTYPE(JaggedItem, split, start, end, size);
  module.def("read_jagged_header", [](const py::bytes& header) {
    return to_array(read_jagged_header(bytes_of(header)));
  });
}

void bind_tokens(py::module_& module) {
  py::enum_<Quantize>(module, "Quantize")
      .value("floor", Quantize::Floor)
      .value("nearest", Quantize::Nearest);

  module.def("vocab_size",
             [](std::string_view encoder) { return Vocabulary::named(encoder).size(); });
  module.def("window_lengths", [](std::string_view encoder) {
    const auto lengths = Vocabulary::named(encoder).window_lengths();
    return std::vector(lengths.begin(), lengths.end());
  });
  module.def(
      "encode",
      [](const Piece& piece, const std::string& encoder, Quantize quantize, int64_t start_bar,
         int64_t num_bars, std::vector<int64_t> tracks,
         std::vector<std::pair<int64_t, int64_t>> infill, std::optional<uint32_t> genre,
         bool velocity, bool microtiming) {
        return encode(view_of(piece), {start_bar, num_bars, std::move(tracks), std::move(infill)},
                      Vocabulary::named(encoder), quantize, {genre, velocity, microtiming});
      },
      py::call_guard<py::gil_scoped_release>());
  module.def("decode", [](const py::array& array, std::string_view encoder) {
    const auto ids = borrow<int64_t>(array);
    return without_gil([&] { return decode(ids, Vocabulary::named(encoder)); });
  });
}

// A sampler, and the arrays whose memory it reads.
struct BoundSampler {
  std::vector<py::object> arrays;
  Sampler sampler;
};

BoundSampler open_sampler(const std::vector<py::dict>& chunks, const SamplerSettings& settings) {
  std::vector<py::object> arrays;
  Corpus corpus;
  for (const py::dict& columns : chunks) {
    Chunk chunk;
    const auto attach = [&]<class T>(const char* name, BorrowedLists<T>& lists) {
      const auto [offsets, values] = columns[name].cast<std::pair<py::object, py::object>>();
      lists = {borrow<int32_t>(offsets), borrow<T>(values)};
      arrays.insert(arrays.end(), {offsets, values});
    };
    for_each_column(attach, chunk);
    corpus.add(chunk);
  }
  Sampler sampler = without_gil([&] { return Sampler(std::move(corpus), settings); });
  return {std::move(arrays), std::move(sampler)};
}

// One block holds all the arrays. It comes from Arrow's pool, which keeps freed pages: malloc would
// hand them back to the system after many a batch, and faulting them in takes a third of the time.
py::array_t<int64_t> pad_batch(const Batch& batch, bool with_mask,
                               std::optional<int64_t> label_padding) {
  const size_t planes = 1u + with_mask + label_padding.has_value();
  const size_t plane = batch.row_count() * batch.width();
  const py::buffer memory =
      py::module_::import("pyarrow").attr("allocate_buffer")(planes * plane * sizeof(int64_t));
  py::array_t<int64_t> block({planes, batch.row_count(), batch.width()},
                             static_cast<int64_t*>(memory.request(true).ptr), memory);
  int64_t* const first = block.mutable_data();
  const PaddedArrays out{.ids = first,
                         .mask = with_mask ? first + plane : nullptr,
                         .labels = label_padding ? first + (planes - 1) * plane : nullptr};
  without_gil([&] { batch.pad(out, label_padding.value_or(0)); });
  return block;
}

template <auto list>
auto gather(const Batch& batch) {
  return to_array(batch.gather(list));
}

void bind_sampling(py::module_& module) {
  using namespace py::literals;
  PYBIND11_NUMPY_DTYPE(Origin, piece, start_bar, num_bars, track_count, transposition,
                       velocity_factor);

  py::class_<SamplerSettings>(module, "SamplerSettings")
      .def(py::init<std::string, Quantize, std::vector<int64_t>, uint8_t, uint8_t, uint8_t, double,
                    double, uint32_t, bool, uint64_t>(),
           py::kw_only(), "encoder"_a, "quantize"_a, "num_bars"_a, "min_tracks"_a, "max_tracks"_a,
           "transpose"_a, "velocity_jitter"_a, "infill"_a, "max_length"_a, "fill_rows"_a, "seed"_a);

  py::class_<Batch>(module, "Batch")
      .def("pad", &pad_batch)
      .def("lengths", &gather<&Rows::lengths>)
      .def("window_counts", &gather<&Rows::window_counts>)
      .def("origins", &gather<&Rows::origins>)
      .def("tracks", &gather<&Rows::tracks>)
      .def("infill", &gather<&Rows::infill>);

  py::class_<BoundSampler>(module, "Sampler")
      .def(py::init(&open_sampler))
      .def("draw",
           [](const BoundSampler& bound, uint64_t epoch, const py::array& rows, size_t threads) {
             const auto numbers = borrow<uint64_t>(rows);
             return without_gil([&] { return Batch(bound.sampler, epoch, numbers, threads); });
           });
}

}  // namespace
}  // namespace midi

PYBIND11_MODULE(_core, module) {
  const py::module_ errors = py::module_::import("seqassets.errors");
  py::register_local_exception<midi::Unreadable>(module, "Unreadable",
                                                 errors.attr("SeqassetsError"));
  py::register_local_exception<midi::Damaged>(module, "Damaged", errors.attr("SeqassetsError"));
  py::register_local_exception<midi::BadRequest>(module, "BadRequest", errors.attr("UsageError"));

  midi::bind_pieces(module);
  midi::bind_tokens(module);
  midi::bind_sampling(module);
}
