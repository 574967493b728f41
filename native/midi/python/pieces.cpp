#include "files/bars.h"
#include "files/jagged.h"
#include "files/smf_writer.h"
#include "piece/builder.h"
#include "piece/corpus.h"
#include "python/bindings.h"

namespace midi::python {
namespace {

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

}  // namespace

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

}  // namespace midi::python
