#include "ragged_column.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>

namespace seqassets::rows {
namespace {

// Mapped files promise no alignment.
template <typename Offset>
std::int64_t load(Bytes offsets, std::size_t index) {
  Offset value;
  std::memcpy(&value, offsets.data() + index * sizeof(Offset), sizeof(Offset));
  return value;
}

bool is_large_enough(const Layout& layout, const Chunk& chunk) {
  if (chunk.rows < 0 || chunk.first_bit < 0) return false;
  const auto rows = static_cast<std::size_t>(chunk.rows);
  const auto bits = rows + static_cast<std::size_t>(chunk.first_bit);
  if (!chunk.validity.empty() && chunk.validity.size() * 8 < bits) return false;
  if (layout.offset_size) return chunk.offsets.size() / layout.offset_size > rows;
  return !layout.row_length || chunk.items.size() / layout.item_size / layout.row_length >= rows;
}

}  // namespace

RaggedColumn::RaggedColumn(Layout layout, std::vector<Chunk> chunks)
    : layout_(layout), chunks_(std::move(chunks)), starts_{0} {
  const auto offset_size = layout_.offset_size;
  if (!layout_.item_size || (offset_size != 0 && offset_size != 4 && offset_size != 8)) {
    throw std::invalid_argument("the column's layout is impossible");
  }
  for (const Chunk& chunk : chunks_) {
    if (!is_large_enough(layout_, chunk)) {
      throw std::invalid_argument("a buffer is too small for its rows");
    }
    // Rows without items need no buffer, so nothing else bounds their number.
    if (chunk.rows > INT64_MAX - starts_.back()) {
      throw std::invalid_argument("the column has too many rows");
    }
    starts_.push_back(starts_.back() + chunk.rows);
  }
}

std::vector<Row> RaggedColumn::find(std::span<const std::int64_t> numbers) const {
  // Rows are placed a few at a time before any is read, so that their cache misses overlap.
  constexpr std::size_t kAtOnce = 32;
  std::vector<Row> found;
  found.reserve(numbers.size());
  for (std::size_t first = 0; first < numbers.size(); first += kAtOnce) {
    const std::size_t count = std::min(kAtOnce, numbers.size() - first);
    std::pair<const Chunk*, std::size_t> places[kAtOnce];
    for (std::size_t i = 0; i < count; ++i) {
      const auto [chunk, index] = places[i] = place_of(numbers[first + i]);
      __builtin_prefetch(chunk->offsets.data() + index * layout_.offset_size);
    }
    for (const auto& [chunk, index] : std::span(places, count)) {
      found.push_back(row_of(*chunk, index));
    }
  }
  return found;
}

std::pair<const Chunk*, std::size_t> RaggedColumn::place_of(std::int64_t number) const {
  if (number < 0 || number >= starts_.back()) {
    throw std::out_of_range("there is no row " + std::to_string(number));
  }
  // This search has no branch to mispredict, which random numbers would do at every step.
  std::size_t chunk = 0;
  for (std::size_t size = chunks_.size(); size > 1; size -= size / 2) {
    chunk += size / 2 * (starts_[chunk + size / 2] <= number);
  }
  return {&chunks_[chunk], static_cast<std::size_t>(number - starts_[chunk])};
}

Row RaggedColumn::row_of(const Chunk& chunk, std::size_t index) const {
  const auto bit = index + static_cast<std::size_t>(chunk.first_bit);
  const bool is_valid =
      chunk.validity.empty() || (std::to_integer<int>(chunk.validity[bit / 8]) >> bit % 8 & 1);
  if (!layout_.offset_size) {
    const auto row_size = layout_.row_length * layout_.item_size;
    return {chunk.items.data() + index * row_size, layout_.row_length, is_valid};
  }
  if (!is_valid) return {nullptr, 0, false};
  const auto offset = layout_.offset_size == 4 ? load<std::int32_t> : load<std::int64_t>;
  const std::int64_t begin = offset(chunk.offsets, index);
  const std::int64_t end = offset(chunk.offsets, index + 1);
  if (begin < 0 || end < begin || std::cmp_greater(end, chunk.items.size() / layout_.item_size)) {
    throw std::invalid_argument("a row's offsets, " + std::to_string(begin) + " to " +
                                std::to_string(end) + ", lie outside its data");
  }
  return {chunk.items.data() + static_cast<std::size_t>(begin) * layout_.item_size,
          static_cast<std::size_t>(end - begin), true};
}

}  // namespace seqassets::rows
