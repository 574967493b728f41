// Copying rows that have been found: end to end, or into a padded matrix.
#pragma once

#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

#include "ragged_column.h"

namespace seqassets::rows {

// Rows that are shorter than this on average take longer to sort than to copy.
inline constexpr std::size_t kShortRowBytes = 64;

// Lays the rows end to end, reading them in the order given.
inline void concatenate_in_order(std::span<const Row> rows, std::size_t item_size, std::byte* out) {
  constexpr std::size_t kAhead = 16;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (i + kAhead < rows.size()) __builtin_prefetch(rows[i + kAhead].items);
    if (rows[i].length) std::memcpy(out, rows[i].items, rows[i].length * item_size);
    out += rows[i].length * item_size;
  }
}

// Lays the rows end to end. Long ones are read in the order in which they lie, so that a source
// larger than memory is swept through and not jumped around in.
inline void concatenate(std::span<const Row> rows, std::size_t item_size, std::byte* out) {
  std::size_t items = 0;
  for (const Row& row : rows) items += row.length;
  if (items * item_size < rows.size() * kShortRowBytes) {
    return concatenate_in_order(rows, item_size, out);
  }
  std::vector<std::pair<Bytes, std::byte*>> moves;
  moves.reserve(rows.size());
  for (const Row& row : rows) {
    if (row.length) moves.emplace_back(Bytes(row.items, row.length * item_size), out);
    out += row.length * item_size;
  }
  std::ranges::sort(moves, std::less{}, [](const auto& move) { return move.first.data(); });
  for (const auto& [from, to] : moves) std::memcpy(to, from.data(), from.size());
}

// Writes a matrix of `width` columns, which no row may exceed, converting each item.
template <typename From, typename To>
void pad(std::span<const Row> rows, std::size_t width, To filler, bool on_left, To* out) {
  for (const Row& row : rows) {
    const std::size_t gap = width - row.length;
    To* const items = on_left ? out + gap : out;
    std::fill_n(on_left ? out : out + row.length, gap, filler);
    for (std::size_t i = 0; i < row.length; ++i) {
      From item;
      std::memcpy(&item, row.items + i * sizeof(From), sizeof(From));
      items[i] = static_cast<To>(item);
    }
    out += width;
  }
}

// Writes 1 where `pad` puts an item, and 0 where it puts filler.
inline void mask(std::span<const Row> rows, std::size_t width, bool on_left, std::int64_t* out) {
  for (const Row& row : rows) {
    const std::size_t first = on_left ? width - row.length : row.length;
    std::fill_n(out, first, on_left ? 0 : 1);
    std::fill_n(out + first, width - first, on_left ? 1 : 0);
    out += width;
  }
}

}  // namespace seqassets::rows
