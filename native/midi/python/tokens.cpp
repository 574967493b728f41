#include "python/bindings.h"
#include "tokens/decoder.h"
#include "tokens/encoder.h"

namespace midi::python {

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

}  // namespace midi::python
