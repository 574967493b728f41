// A random column, both as Arrow buffers and as the plain rows that they stand for.
#pragma once

#include <algorithm>
#include <vector>

#include "ragged_column.h"
#include "seeded.h"

namespace seqassets::rows {

using fuzz::between;
using fuzz::one_in;

struct PlainRow {
  std::vector<std::byte> bytes;
  bool is_valid = true;
  bool is_damaged = false;
};

class MadeUpColumn {
 public:
  explicit MadeUpColumn(std::size_t item_size)
      : layout{item_size, 4 * between(0, 2), between(0, 5)} {
    for (std::size_t left = between(1, 4); left > 0; --left) add_chunk(between(0, 19));
  }

  Layout layout;
  std::vector<Chunk> chunks;
  std::vector<PlainRow> rows;

 private:
  // A copy that ends where its heap block does, and starts at any alignment.
  Bytes keep(Bytes bytes) {
    const std::size_t skipped = one_in(2) ? 0 : between(1, 7);
    const auto copy = std::span(blocks_.emplace_back(skipped + bytes.size())).subspan(skipped);
    std::ranges::copy(bytes, copy.begin());
    return copy;
  }

  Bytes random_bytes(std::size_t count) {
    std::vector<std::byte> bytes(count);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(between(0, 255));
    return keep(bytes);
  }

  Bytes stored(const std::vector<std::int64_t>& offsets) {
    if (layout.offset_size == 0) return {};
    if (layout.offset_size == 8) return keep(std::as_bytes(std::span(offsets)));
    const std::vector<std::int32_t> narrow(offsets.begin(), offsets.end());
    return keep(std::as_bytes(std::span(narrow)));
  }

  // Among these are the nearest wrong values, and one that wraps to zero when counted in bytes.
  std::int64_t damaged_offset(std::int64_t items) const {
    const std::int64_t most = layout.offset_size == 4 ? INT32_MAX : INT64_MAX;
    const std::int64_t choices[] = {-1, 0, items, items + 1, most / 2 + 1, most, -most - 1};
    return choices[between(0, std::size(choices) - 1)];
  }

  void add_chunk(std::size_t count) {
    // A slice of an array has offsets that start above zero, and bits that start within a byte.
    const bool is_ragged = layout.offset_size != 0;
    const std::size_t first_bit = between(0, 11);
    std::size_t total = is_ragged ? between(0, 2) : 0;
    std::vector<std::int64_t> offsets{static_cast<std::int64_t>(total)};
    for (std::size_t n = 0; n < count; ++n) {
      total += is_ragged ? between(0, 9) : layout.row_length;
      offsets.push_back(static_cast<std::int64_t>(total));
    }
    const std::int64_t last = offsets.back();
    if (is_ragged && one_in(2)) offsets[between(0, count)] = damaged_offset(last);

    const Bytes items = random_bytes(total * layout.item_size);
    const Bytes validity = one_in(2) ? Bytes() : random_bytes((first_bit + count + 7) / 8);
    chunks.push_back({static_cast<std::int64_t>(count), items, stored(offsets), validity,
                      static_cast<std::int64_t>(first_bit)});

    const auto item_size = static_cast<std::int64_t>(layout.item_size);
    for (std::size_t n = 0, bit = first_bit; n < count; ++n, ++bit) {
      PlainRow& row = rows.emplace_back();
      row.is_valid =
          validity.empty() || (validity[bit / 8] & std::byte{1} << bit % 8) != std::byte{};
      if (is_ragged && !row.is_valid) continue;
      const std::int64_t begin = offsets[n], end = offsets[n + 1];
      row.is_damaged = !(0 <= begin && begin <= end && end <= last);
      if (row.is_damaged) continue;
      row.bytes.assign(items.begin() + begin * item_size, items.begin() + end * item_size);
    }
  }

  std::vector<std::vector<std::byte>> blocks_;
};

}  // namespace seqassets::rows
