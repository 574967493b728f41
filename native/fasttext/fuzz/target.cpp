// Makes up a model and damages it. It must be refused or scored without harm, and with any cache
// its scores must be the same.
#include "scorer.h"
#include "seeded.h"

namespace seqassets::fuzz {
namespace {

using namespace fasttext;

std::string made_up_text(std::size_t pieces) {
  constexpr std::string_view kPieces[] = {
      "a", "b", "é", "\xff", "\x80", "abcdefghijklmnopqrstuvwxyz", " ", " ", "\n", "__label__"};
  std::string text;
  while (pieces--) text += one_in(200) ? " </s> " : kPieces[between(0, std::size(kPieces) - 1)];
  return text;
}

class MadeUpModel {
 public:
  MadeUpModel() {
    const std::size_t words = between(0, 9), labels = between(1, 11), buckets = between(1, 40);
    const bool is_pruned = one_in(2), is_quantised = one_in(2);
    const std::size_t kept = is_pruned ? between(0, buckets) : buckets;
    put<std::int32_t>(793712314, 12, width_, 0, 0, 0, 0, between(1, 3), between(1, 4), 3, buckets,
                      between(0, 2), between(0, 4), 0, 0, 0, words + labels, words, labels);
    put<std::int64_t>(0, is_pruned ? kept : ~std::size_t{0});
    for (std::size_t entry = 0; entry < words + labels; ++entry) {
      bytes += made_up_text(between(0, 2)) + '\0';
      put<std::int64_t>(between(0, 99));
      put<char>(entry >= words);
    }
    for (std::size_t n = 0; is_pruned && n < kept; ++n) put<std::int32_t>(between(0, buckets), n);
    put_matrix(words + kept, is_quantised);
    put_matrix(labels, is_quantised && one_in(2));
  }

  std::string bytes;
  std::vector<std::size_t> number_places;

 private:
  template <typename T>
  void put(auto... values) {
    for (const T value : {static_cast<T>(values)...}) {
      if (std::is_integral_v<T>) number_places.push_back(bytes.size() + between(0, sizeof(T) - 1));
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
  }

  void put_floats(std::size_t count) {
    while (count--) put<float>(static_cast<float>(between(0, 99)) / 25 - 2);
  }

  void put_codes(std::size_t count) {
    while (count--) bytes += static_cast<char>(between(0, 255));
  }

  void put_matrix(std::size_t rows, bool is_quantised) {
    const bool has_norms = one_in(2);
    put<char>(is_quantised);
    if (is_quantised) put<char>(has_norms);
    put<std::int64_t>(rows, width_);
    if (!is_quantised) return put_floats(rows * width_);
    const std::size_t piece = between(1, 4), pieces = (width_ + piece - 1) / piece;
    put<std::int32_t>(rows * pieces);
    put_codes(rows * pieces);
    put<std::int32_t>(width_, pieces, piece, width_ - (pieces - 1) * piece);
    put_floats(256 * width_);
    if (!has_norms) return;
    put_codes(rows);
    put<std::int32_t>(1, 1, 1, 1);
    put_floats(256);
  }

  std::size_t width_ = between(1, 10);
};

// The sanitizer notices a read past the end of a vector, but not one into a string's spare room.
std::vector<char> exactly(const std::string& bytes) { return {bytes.begin(), bytes.end()}; }

}  // namespace

void run_case() {
  MadeUpModel made;
  const std::size_t faults = between(0, 2);
  for (std::size_t fault = 0; fault < faults; ++fault) {
    const std::size_t place = made.number_places[between(0, made.number_places.size() - 1)];
    made.bytes[place] = static_cast<char>(one_in(2) ? between(0, 255) : between(0, 12));
  }
  if (faults && one_in(8)) made.bytes.resize(between(0, made.bytes.size()));
  const std::vector<char> file = exactly(made.bytes);
  try {
    const Model model({file.data(), file.size()});
    Scorer roomy(model, 1 << 16);
    for (int row = 0; row < 4; ++row) {
      const std::vector<char> bytes = exactly(made_up_text(between(0, 80)));
      const std::string_view text(bytes.data(), bytes.size());
      std::optional<std::size_t> label;
      if (one_in(2)) label = between(0, model.label_count() - 1);
      const auto one = roomy.predict(text, label), other = Scorer(model, 0).predict(text, label);
      require(one ? other && one->label == other->label && one->score == other->score : !other,
              "the cache changes no score");
    }
  } catch (const BadModel&) {
    require(faults > 0, "a sound model is read");
  }
}

}  // namespace seqassets::fuzz
