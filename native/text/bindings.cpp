// The module seqassets._text. All work on rows runs without the GIL.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <tuple>

#include "contamination.h"
#include "kernels.h"
#include "near_duplicates.h"
#include "quality.h"

namespace py = pybind11;

namespace seqassets::text {
namespace {

template <typename T>
using Array = py::array_t<T, py::array::c_style>;
using ChunkArrays = std::tuple<py::array, Array<std::int64_t>, Array<std::int64_t>, bool>;

template <typename T>
std::span<const T> view(const Array<T>& array) {
  return {array.data(), static_cast<std::size_t>(array.size())};
}

template <typename T>
Array<T> to_array(const std::vector<T>& values) {
  return Array<T>(std::ssize(values), values.data());
}

Array<std::uint8_t> to_array(const std::string& bytes) {
  return Array<std::uint8_t>(std::ssize(bytes),
                             reinterpret_cast<const std::uint8_t*>(bytes.data()));
}

auto without_gil(const auto& work) {
  py::gil_scoped_release unlocked;
  return work();
}

// A column that keeps the arrays which it reads alive.
class PythonColumn : public Column {
 public:
  explicit PythonColumn(std::vector<ChunkArrays> chunks) : arrays_(std::move(chunks)) {
    for (const auto& [items, starts, stops, is_text] : arrays_) {
      const char kind = items.dtype().kind();
      if ((kind != 'i' && kind != 'u') || !(items.flags() & py::array::c_style)) {
        throw std::invalid_argument("the items must be contiguous integers");
      }
      const std::string_view bytes(static_cast<const char*>(items.data()),
                                   static_cast<std::size_t>(items.nbytes()));
      const Encoding encoding{is_text, static_cast<std::size_t>(items.itemsize()), kind == 'i'};
      add({bytes, encoding, view(starts), view(stops)});
    }
  }

 private:
  std::vector<ChunkArrays> arrays_;
};

py::tuple kept_matches(const PythonColumn& rows, std::size_t ngram, std::size_t band_size,
                       double threshold, const Array<bool>& may_go_array) {
  const std::span<const bool> may_go = view(may_go_array);
  if (may_go.size() != rows.size()) throw std::invalid_argument("each row needs a flag");
  std::vector<std::int64_t> kept_rows;
  std::vector<double> similarities;
  std::vector<std::uint8_t> is_partial;
  without_gil([&] {
    NearDuplicateFinder finder(rows, ngram, band_size, threshold);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      if (!may_go[row]) finder.keep_next();
      const Match match = may_go[row] ? finder.judge_next() : Match{};
      kept_rows.push_back(static_cast<std::int64_t>(match.kept_row.value_or(row)));
      similarities.push_back(match.similarity);
      is_partial.push_back(match.is_partial);
    }
  });
  return py::make_tuple(to_array(kept_rows), to_array(similarities), to_array(is_partial));
}

py::tuple nearest_matches(const PythonColumn& rows, std::size_t ngram, std::size_t band_size,
                          const Array<bool>& is_query_array) {
  const std::span<const bool> is_query = view(is_query_array);
  if (is_query.size() != rows.size()) throw std::invalid_argument("each row needs a flag");
  std::vector<std::int64_t> nearest;
  std::vector<double> similarities;
  without_gil([&] {
    NearDuplicateFinder finder(rows, ngram, band_size, 0);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      if (!is_query[row]) finder.keep_next();
      const Match match = is_query[row] ? finder.nearest_next() : Match{};
      nearest.push_back(static_cast<std::int64_t>(match.kept_row.value_or(row)));
      similarities.push_back(match.similarity);
    }
  });
  return py::make_tuple(to_array(nearest), to_array(similarities));
}

py::tuple cluster_firsts(const PythonColumn& rows, std::size_t ngram, std::size_t band_size,
                         double threshold) {
  std::vector<std::int64_t> firsts(rows.size());
  std::vector<std::uint8_t> is_partial(rows.size());
  without_gil([&] {
    NearDuplicateFinder finder(rows, ngram, band_size, threshold);
    for (auto& flag : is_partial) flag = !finder.join_next();
    // A later row can join two clusters, so none is known until all rows have been seen.
    for (std::size_t row = 0; row < rows.size(); ++row) firsts[row] = finder.first_of_cluster(row);
  });
  return py::make_tuple(to_array(firsts), to_array(is_partial));
}

void bind_near_duplicates(py::module_& module) {
  module.attr("MIN_HASHES") = kMinHashes;
  module.def("bands", [](const PythonColumn& rows, std::size_t ngram, std::size_t band_size) {
    return to_array(without_gil([&] { return sign(rows, ngram, band_size); }));
  });
  module.def("kept_matches", kept_matches);
  module.def("nearest_matches", nearest_matches);
  module.def("cluster_firsts", cluster_firsts);
}

void bind_contamination(py::module_& module) {
  py::class_<BenchmarkIndex>(module, "BenchmarkIndex")
      .def(py::init([](const PythonColumn& items, std::size_t ngram) {
        return without_gil([&] { return BenchmarkIndex(items, ngram); });
      }))
      .def_property_readonly("is_empty", &BenchmarkIndex::is_empty)
      .def("overlaps", [](const BenchmarkIndex& index, const PythonColumn& rows) {
        std::vector<std::int64_t> items;
        std::vector<double> coverages;
        without_gil([&] {
          for (const auto [item, coverage] : index.overlaps(rows)) {
            items.push_back(item);
            coverages.push_back(coverage);
          }
        });
        return py::make_tuple(to_array(items), to_array(coverages));
      });
}

// From the name of a rule set, and its settings as `quality_rules.py` spells them.
RuleSet read_rules(const std::string& name, const py::dict& settings) {
  const auto limit = [&](const std::string& key) { return settings[key.c_str()].cast<Limit>(); };
  const auto is_on = [&](const char* key) { return settings[key].cast<bool>(); };
  if (name == "gopher_repetition") {
    return GopherRepetition{
        .max_duplicate_paragraphs = limit("max_duplicate_paragraphs"),
        .max_duplicate_paragraph_characters = limit("max_duplicate_paragraph_characters"),
        .max_duplicate_lines = limit("max_duplicate_lines"),
        .max_duplicate_line_characters = limit("max_duplicate_line_characters"),
        .max_ngram_characters = {limit("max_top_2_gram"), limit("max_top_3_gram"),
                                 limit("max_top_4_gram"), limit("max_duplicate_5_grams"),
                                 limit("max_duplicate_6_grams"), limit("max_duplicate_7_grams"),
                                 limit("max_duplicate_8_grams"), limit("max_duplicate_9_grams"),
                                 limit("max_duplicate_10_grams")}};
  }
  if (name == "gopher") {
    return Gopher{.min_words = limit("min_words"),
                  .max_words = limit("max_words"),
                  .min_word_length = limit("min_word_length"),
                  .max_word_length = limit("max_word_length"),
                  .max_hashes = limit("max_hashes"),
                  .max_ellipses = limit("max_ellipses"),
                  .max_bullet_lines = limit("max_bullet_lines"),
                  .max_ellipsis_lines = limit("max_ellipsis_lines"),
                  .min_alphabetic_words = limit("min_alphabetic_words"),
                  .min_stop_words = limit("min_stop_words"),
                  .stop_words = settings["stop_words"].cast<std::vector<std::string>>(),
                  .joined_stop_words = settings.contains("joined_stop_words")};
  }
  if (name == "c4") {
    return C4{.max_word_length = limit("max_word_length"),
              .min_line_words = limit("min_line_words"),
              .min_sentences = limit("min_sentences"),
              .citations = is_on("citations"),
              .end_punctuation = is_on("end_punctuation"),
              .javascript = is_on("javascript"),
              .policy = is_on("policy"),
              .lorem_ipsum = is_on("lorem_ipsum"),
              .curly_bracket = is_on("curly_bracket")};
  }
  if (name == "dclm") {
    return Dclm{.max_uppercase = limit("max_uppercase"),
                .min_line_words = limit("min_line_words"),
                .max_removed_words = limit("max_removed_words"),
                .numeric = is_on("numeric"),
                .counters = is_on("counters"),
                .phrases = is_on("phrases")};
  }
  if (name != "fineweb") throw std::invalid_argument("there is no such rule set");
  return FineWeb{.min_punctuated_lines = limit("min_punctuated_lines"),
                 .max_short_lines = limit("max_short_lines"),
                 .max_duplicate_line_characters = limit("max_duplicate_line_characters"),
                 .max_newlines = limit("max_newlines"),
                 .short_line_length = settings["short_line_length"].cast<std::size_t>()};
}

py::tuple judge_quality(const PythonColumn& rows,
                        const std::vector<std::pair<std::string, py::dict>>& named_settings,
                        bool is_unspaced, const std::optional<py::function>& count_edits) {
  std::vector<RuleSet> rule_sets;
  for (const auto& [name, settings] : named_settings)
    rule_sets.push_back(read_rules(name, settings));
  const Judged judged = without_gil([&] { return judge_rows(rule_sets, rows, is_unspaced); });
  if (count_edits) (*count_edits)(judged.edits);
  return py::make_tuple(judged.rule_names, to_array(judged.broken_rules), to_array(judged.texts),
                        to_array(judged.text_offsets));
}

}  // namespace
}  // namespace seqassets::text

PYBIND11_MODULE(_text, module) {
  using namespace seqassets::text;
  py::class_<PythonColumn>(module, "Column").def(py::init<std::vector<ChunkArrays>>());
  bind_near_duplicates(module);
  bind_contamination(module);
  module.def("judge_quality", judge_quality, py::arg(), py::arg(), py::arg(),
             py::arg("count_edits") = py::none());
}
