#include "model.h"

#include <algorithm>
#include <cstring>
#include <tuple>

namespace seqassets::fasttext {
namespace {

constexpr std::int32_t kMagic = 793712314;
constexpr std::int32_t kOldestVersion = 11, kNewestVersion = 12;
constexpr std::int32_t kSupervised = 3;
constexpr std::size_t kCentroids = 256;
// Real models stay far below this. Without a limit, damage could make scoring take for ever.
constexpr std::size_t kLongestNgram = 1000;

void require(bool holds) {
  if (!holds) throw BadModel("is damaged: its parts do not fit together");
}

}  // namespace

class FileReader {
 public:
  explicit FileReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view take(std::size_t count, std::size_t item_size = 1) {
    if (count > rest_.size() / item_size) throw BadModel("is cut off or damaged");
    const std::string_view taken = rest_.substr(0, count * item_size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  template <typename T>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  template <typename T = std::int32_t>
  std::size_t size() {
    const T value = number<T>();
    require(value >= 0);
    return static_cast<std::size_t>(value);
  }

  bool flag() { return number<std::uint8_t>() != 0; }

  std::string_view word() {
    const std::string_view found = take(rest_.find('\0'));
    take(1);
    return found;
  }

  // The sizes and centroids of a quantiser. It gives the width of all pieces but the last.
  std::pair<std::size_t, std::string_view> quantiser(std::size_t width, std::size_t& pieces) {
    require(size() == width);
    pieces = size();
    const std::size_t piece_width = size(), last_width = size();
    require(pieces && last_width && last_width <= piece_width);
    require((pieces - 1) * piece_width + last_width == width);
    return {piece_width, take(width, kCentroids * sizeof(float))};
  }

 private:
  std::string_view rest_;
};

Matrix::Matrix(FileReader& file, bool is_quantised, std::size_t width) : width_(width) {
  const bool has_norms = is_quantised && file.flag();
  rows_ = file.size<std::int64_t>();
  require(file.size<std::int64_t>() == width);
  if (!is_quantised) {
    row_bytes_ = width * sizeof(float);
    data_ = file.take(rows_, row_bytes_);
    return;
  }
  data_ = file.take(file.size());
  std::tie(piece_width_, centroids_) = file.quantiser(width, row_bytes_);
  require(rows_ <= data_.size() / row_bytes_);
  if (has_norms) {
    std::size_t pieces;
    norm_codes_ = file.take(rows_);
    norms_ = file.quantiser(1, pieces).second;
  }
}

void Matrix::read_row(std::size_t row, float* values) const {
  const char* bytes = data_.data() + row * row_bytes_;
  if (!piece_width_) {
    std::memcpy(values, bytes, row_bytes_);
    return;
  }
  const auto value_at = [](std::string_view floats, std::size_t place) {
    float value;
    std::memcpy(&value, floats.data() + place * sizeof value, sizeof value);
    return value;
  };
  const float norm =
      norms_.empty() ? 1 : value_at(norms_, static_cast<unsigned char>(norm_codes_[row]));
  for (std::size_t start = 0; start < width_; start += piece_width_) {
    const std::size_t count = std::min(piece_width_, width_ - start);
    const std::size_t first = start * kCentroids + static_cast<unsigned char>(*bytes++) * count;
    for (std::size_t n = 0; n < count; ++n) {
      values[start + n] = norm * value_at(centroids_, first + n);
    }
  }
}

void Matrix::prefetch_row(std::size_t row) const {
  for (std::size_t at = 0; at < row_bytes_; at += 64) {
    __builtin_prefetch(data_.data() + row * row_bytes_ + at);
  }
}

Model::Model(std::string_view bytes) {
  FileReader file(bytes);
  if (bytes.size() < 8 || file.number<std::int32_t>() != kMagic) {
    throw BadModel("is not a fastText model");
  }
  const auto version = file.number<std::int32_t>();
  if (version < kOldestVersion || version > kNewestVersion) {
    throw BadModel("has a version of fastText's format other than 11 and 12");
  }
  width = file.size();
  file.take(4, sizeof(std::int32_t));  // These settings, and the two below, are for training.
  word_ngrams = file.size();
  const std::size_t loss_number = file.size();
  if (file.number<std::int32_t>() != kSupervised) {
    throw BadModel("holds word vectors, and is no classifier");
  }
  buckets = static_cast<std::uint32_t>(file.size());
  min_chars = file.size();
  max_chars = file.size();
  file.take(sizeof(std::int32_t) + sizeof(double));
  // Classifiers of the older version name a length, but were trained without character n-grams.
  if (version == kOldestVersion) max_chars = 0;
  require(width && loss_number >= 1 && loss_number <= 4);
  require(max_chars <= kLongestNgram && word_ngrams <= kLongestNgram);
  require(buckets || (!max_chars && word_ngrams <= 1));
  loss = static_cast<Loss>(loss_number);

  const std::size_t entry_count = file.size();
  word_count = file.size();
  require(word_count < entry_count && file.size() == entry_count - word_count);
  file.take(sizeof(std::int64_t));
  const auto kept_count = file.number<std::int64_t>();
  is_pruned = kept_count >= 0;
  for (std::size_t entry = 0; entry < entry_count; ++entry) {
    entries.push_back(file.word());
    const auto frequency = file.number<std::uint64_t>();
    const bool is_label = file.flag();
    require(is_label == (entry >= word_count));
    if (is_label) label_frequencies.push_back(frequency);
  }
  for (std::int64_t kept = 0; kept < kept_count; ++kept) {
    const std::size_t bucket = file.size(), place = file.size();
    require(place < static_cast<std::size_t>(kept_count));
    kept_buckets.emplace_back(bucket, place);
  }

  const bool is_quantised = file.flag();
  input = Matrix(file, is_quantised, width);
  const bool is_output_quantised = file.flag() && is_quantised;
  output = Matrix(file, is_output_quantised, width);
  require(input.rows() == word_count + (is_pruned ? kept_buckets.size() : buckets));
  require(output.rows() == label_count());
}

}  // namespace seqassets::fasttext
