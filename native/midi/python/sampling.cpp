#include "python/bindings.h"
#include "sampling/batch.h"

namespace midi::python {
namespace {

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

}  // namespace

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

}  // namespace midi::python
