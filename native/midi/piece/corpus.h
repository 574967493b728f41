// Many pieces, as Arrow list columns.
#pragma once

#include <span>
#include <vector>

#include "piece/errors.h"
#include "piece/piece.h"

namespace midi {

// Row n of a list column is values[offsets[n]] up to values[offsets[n + 1]].
template <class T>
struct OwnedLists {
  std::vector<int32_t> offsets = {0};
  std::vector<T> values;
};

template <class T>
struct BorrowedLists {
  std::span<const int32_t> offsets;
  std::span<const T> values;

  std::span<const T> row(size_t index) const {
    const int32_t first = offsets[index];
    const int32_t end = offsets[index + 1];
    expect_intact(0 <= first && first <= end && static_cast<size_t>(end) <= values.size(),
                  "a list lies outside its column");
    return values.subspan(static_cast<size_t>(first), static_cast<size_t>(end - first));
  }
};

using PieceBatch = PieceColumns<OwnedLists>;
using Chunk = PieceColumns<BorrowedLists>;

// Throws BadRequest if the batch outgrows 32-bit offsets.
void append(PieceBatch& batch, const Piece& piece);

// Pieces numbered across chunks whose memory, often a mapped file, belongs to someone else.
// Nothing in that memory is trusted: every method throws Damaged sooner than read out of bounds.
class Corpus {
 public:
  void add(const Chunk& chunk);

  size_t size() const { return first_pieces_.back(); }
  PieceView piece(size_t index) const;
  // One small column of a piece, without touching the memory of the others.
  std::span<const uint8_t> most_tracks(size_t index) const;

 private:
  std::pair<const Chunk&, size_t> locate(size_t index) const;

  std::vector<Chunk> chunks_;
  std::vector<size_t> first_pieces_ = {0};  // of each chunk, and then the total
};

}  // namespace midi
