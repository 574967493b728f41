// A supervised fastText model, read in place from the bytes of a .bin or .ftz file.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

namespace seqassets::fasttext {

// The message completes a sentence that starts with the file's name.
struct BadModel : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class FileReader;

// Rows of floats. A quantised row is cut into pieces, each of which is one of 256 centroids.
class Matrix {
 public:
  Matrix() = default;
  Matrix(FileReader& file, bool is_quantised, std::size_t width);

  std::size_t rows() const { return rows_; }
  void read_row(std::size_t row, float* values) const;
  void prefetch_row(std::size_t row) const;

 private:
  std::size_t rows_ = 0, width_ = 0, row_bytes_ = 0;
  std::size_t piece_width_ = 0;  // It is 0 unless the rows are quantised.
  std::string_view data_, centroids_, norm_codes_, norms_;
};

enum class Loss { kHierarchical = 1, kNegativeSampling, kSoftmax, kOneVsAll };

// It owns none of the file's memory. Every size and row number in it has been checked.
struct Model {
  explicit Model(std::string_view bytes);

  std::size_t label_count() const { return entries.size() - word_count; }

  Loss loss;
  std::size_t width, word_ngrams, min_chars, max_chars;
  // An n-gram's hash picks one of so many buckets, whose vectors follow those of the words.
  std::uint32_t buckets;

  // The words, and then the labels.
  std::vector<std::string_view> entries;
  std::size_t word_count;
  std::vector<std::uint64_t> label_frequencies;

  // A pruned model has vectors only for these buckets. Each comes with its place after the words.
  bool is_pruned;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> kept_buckets;

  Matrix input, output;
};

}  // namespace seqassets::fasttext
