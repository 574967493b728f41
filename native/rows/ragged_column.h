// Random access to a column that lies in many mapped chunks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace seqassets::rows {

using Bytes = std::span<const std::byte>;

// One Arrow array: rows of equally sized items. It owns nothing.
struct Chunk {
  std::int64_t rows = 0;
  Bytes items;
  Bytes offsets;   // rows + 1 of them, counted in items; empty if every row has the same length
  Bytes validity;  // one bit a row; empty if no row is null
  std::int64_t first_bit = 0;
};

struct Layout {
  std::size_t item_size = 0;
  std::size_t offset_size = 0;  // 4 or 8, or 0 if every row has `row_length` items
  std::size_t row_length = 0;
};

struct Row {
  const std::byte* items = nullptr;
  std::size_t length = 0;
  bool is_valid = true;
};

class RaggedColumn {
 public:
  // Throws std::invalid_argument if a buffer is too small for its chunk, or the rows too many.
  RaggedColumn(Layout layout, std::vector<Chunk> chunks);

  const Layout& layout() const { return layout_; }

  // Finds each row, checking its number and its offsets. A null list is empty.
  std::vector<Row> find(std::span<const std::int64_t> numbers) const;

 private:
  std::pair<const Chunk*, std::size_t> place_of(std::int64_t number) const;
  Row row_of(const Chunk& chunk, std::size_t index) const;

  Layout layout_;
  std::vector<Chunk> chunks_;
  std::vector<std::int64_t> starts_;
};

}  // namespace seqassets::rows
