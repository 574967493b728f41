// Rows of text or of ids, read where Arrow holds them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace seqassets::text {

// What a row's bytes are: UTF-8, or integers of one size.
struct Encoding {
  bool is_text = true;
  std::size_t item_size = 1;
  bool is_signed = false;
};

struct Row {
  std::string_view bytes;
  Encoding encoding;
};

// Row n is the items from `starts[n]` up to `stops[n]`.
struct Chunk {
  std::string_view items;
  Encoding encoding;
  std::span<const std::int64_t> starts, stops;
};

// Chunks, end to end. It owns none of their memory.
class Column {
 public:
  void add(const Chunk& chunk) {
    if (chunk.starts.size() != chunk.stops.size()) {
      throw std::invalid_argument("a chunk needs as many stops as starts");
    }
    chunks_.push_back(chunk);
    firsts_.push_back(size() + chunk.starts.size());
  }

  std::size_t size() const { return firsts_.back(); }

  Row operator[](std::size_t number) const {
    if (number >= size()) throw std::out_of_range("there is no such row");
    const auto first = std::ranges::upper_bound(firsts_, number) - 1;
    const Chunk& chunk = chunks_[static_cast<std::size_t>(first - firsts_.begin())];
    // A negative offset becomes too large, and so is refused too.
    const auto start = static_cast<std::size_t>(chunk.starts[number - *first]);
    const auto stop = static_cast<std::size_t>(chunk.stops[number - *first]);
    const std::size_t width = chunk.encoding.item_size;
    if (start > stop || stop > chunk.items.size() / width) {
      throw std::invalid_argument("the column's offsets are damaged");
    }
    return {chunk.items.substr(start * width, (stop - start) * width), chunk.encoding};
  }

 private:
  std::vector<Chunk> chunks_;
  std::vector<std::size_t> firsts_{0};
};

}  // namespace seqassets::text
