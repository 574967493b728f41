#include "signatures.h"

#include "kernels.h"
#include "words.h"

namespace seqassets::text {
namespace {

// With fewer, too many shingles share a bit. More would take more memory and prove little more.
constexpr std::size_t kBitsPerShingle = 4;

}  // namespace

void Sketches::add(const Hashes& shingles) {
  const std::size_t bits =
      std::bit_ceil(std::max<std::size_t>(64, kBitsPerShingle * shingles.size()));
  words_.push_back(shingles.size());
  const std::size_t bitmap = words_.size();
  words_.resize(bitmap + bits / 64);
  for (const Hash shingle : shingles) {
    words_[bitmap + (shingle & (bits - 1)) / 64] |= std::uint64_t{1} << shingle % 64;
  }
  starts_.push_back(words_.size());
}

Sketch Sketches::operator[](std::size_t row) const {
  const std::size_t start = starts_[row], bytes = 8 * (starts_[row + 1] - start - 1);
  return {words_[start], {reinterpret_cast<const char*>(&words_[start + 1]), bytes}};
}

Hashes sign(const Column& rows, std::size_t ngram, std::size_t band_size, Sketches* sketches) {
  if (band_size == 0 || band_size > kMinHashes) throw std::invalid_argument("no such band size");
  const std::size_t band_count = kMinHashes / band_size;
  Hashes bands(band_count * rows.size(), kNoBand), shingles;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    hash_shingles(rows[row], ngram, shingles);
    if (sketches) sketches->add(shingles);
    if (shingles.empty()) continue;
    const MinHashes least = usable_kernels().front().min_hashes(shingles);
    for (std::size_t band = 0; band < band_count; ++band) {
      Hash number = 0;
      for (std::size_t n = 0; n < band_size; ++n) {
        number = number * kGoldenRatio + least[band * band_size + n];
      }
      bands[band * rows.size() + row] = mix(number) | 1;
    }
  }
  return bands;
}

std::optional<double> Sketch::similarity(const Sketch& other, double threshold) const {
  const auto compare = usable_kernels().front().compare_bitmaps;
  const BitCounts bits = bitmap_.size() <= other.bitmap_.size() ? compare(bitmap_, other.bitmap_)
                                                                : compare(other.bitmap_, bitmap_);
  // A bit that only one row has stands for at least one shingle that only that row has. Rows at
  // the threshold have at most this many such shingles. The half allows for rounding.
  const auto both_counts = static_cast<double>(shingle_count_ + other.shingle_count_);
  const double allowed = both_counts * (1 - threshold) / (1 + threshold) + 0.5;
  const auto differing = static_cast<double>(bits.in_one);
  if (differing > allowed || bits.in_either == 0) return std::nullopt;
  return 1 - differing / static_cast<double>(bits.in_either);
}

}  // namespace seqassets::text
