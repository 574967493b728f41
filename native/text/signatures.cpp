#include "signatures.h"

#include "kernels.h"
#include "words.h"

namespace seqassets::text {
namespace {

// With fewer, too many shingles share a bit. More would take more disk and prove little more.
constexpr std::size_t kBitsPerShingle = 4;

void append_sketch(const Hashes& shingles, std::vector<std::uint64_t>& scratch, std::string& out) {
  const std::size_t bits =
      std::bit_ceil(std::max<std::size_t>(64, kBitsPerShingle * shingles.size()));
  scratch.assign(1 + bits / 64, 0);
  scratch[0] = shingles.size();
  for (const Hash shingle : shingles) {
    scratch[1 + (shingle & (bits - 1)) / 64] |= std::uint64_t{1} << shingle % 64;
  }
  out.append(reinterpret_cast<const char*>(scratch.data()), 8 * scratch.size());
}

}  // namespace

Signatures sign(const Column& rows, std::size_t ngram, std::size_t band_size) {
  if (band_size == 0 || band_size > kMinHashes) throw std::invalid_argument("no such band size");
  const std::size_t band_count = kMinHashes / band_size;
  Signatures found;
  found.bands.resize(band_count * rows.size(), kNoBand);
  Hashes shingles, scratch;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    hash_shingles(rows[row], ngram, shingles);
    append_sketch(shingles, scratch, found.sketches);
    found.sketch_offsets.push_back(std::ssize(found.sketches));
    if (shingles.empty()) continue;
    const MinHashes least = usable_kernels().front().min_hashes(shingles);
    for (std::size_t band = 0; band < band_count; ++band) {
      Hash number = 0;
      for (std::size_t n = 0; n < band_size; ++n) {
        number = number * kGoldenRatio + least[band * band_size + n];
      }
      found.bands[band * rows.size() + row] = mix(number) | 1;
    }
  }
  return found;
}

Sketch::Sketch(std::string_view bytes) {
  if (bytes.size() < 16 || !std::has_single_bit(bytes.size() - 8)) {
    throw std::invalid_argument("a sketch is damaged");
  }
  shingle_count_ = load_eight(bytes, 0);
  bitmap_ = bytes.substr(8);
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
