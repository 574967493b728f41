#include "piece/corpus.h"

#include <algorithm>

namespace midi {

void append(PieceBatch& batch, const Piece& piece) {
  const auto append_row = [](const char*, auto& lists, const auto& row) {
    if (lists.values.size() + row.size() > INT32_MAX) {
      throw BadRequest("These pieces do not fit in one Arrow batch. Parse fewer at a time.");
    }
    lists.values.insert(lists.values.end(), row.begin(), row.end());
    lists.offsets.push_back(static_cast<int32_t>(lists.values.size()));
  };
  for_each_column(append_row, batch, piece);
}

void Corpus::add(const Chunk& chunk) {
  const size_t offsets = chunk.onset.offsets.size();
  const auto check = [&](const char*, const auto& lists) {
    expect_intact(offsets > 0 && lists.offsets.size() == offsets, "columns differ in length");
  };
  for_each_column(check, chunk);
  chunks_.push_back(chunk);
  first_pieces_.push_back(size() + offsets - 1);
}

std::pair<const Chunk&, size_t> Corpus::locate(size_t index) const {
  const auto first = std::upper_bound(first_pieces_.begin(), first_pieces_.end(), index) - 1;
  return {chunks_.at(static_cast<size_t>(first - first_pieces_.begin())), index - *first};
}

PieceView Corpus::piece(size_t index) const {
  const auto [chunk, row] = locate(index);
  PieceView piece;
  for_each_column([at = row](const char*, auto& to, const auto& lists) { to = lists.row(at); },
                  piece, chunk);

  const auto all_have = [](size_t size, const auto&... columns) {
    return ((columns.size() == size) && ...);
  };
  const size_t bars = piece.bar_count();
  expect_intact(bars <= kMaxBars && piece.note_count() <= kMaxNotes &&
                    all_have(piece.note_count(), piece.residual, piece.duration, piece.pitch,
                             piece.velocity) &&
                    all_have(piece.track_count(), piece.is_drum) &&
                    all_have(bars, piece.numerator, piece.denominator) &&
                    all_have(piece.track_count() * bars + 1, piece.cells) &&
                    all_have(kWindowLengths.size() * bars, piece.window_tracks),
                "its lists disagree in length");
  return piece;
}

std::span<const uint8_t> Corpus::most_tracks(size_t index) const {
  const auto [chunk, row] = locate(index);
  const auto counts = chunk.most_tracks.row(row);
  expect_intact(counts.size() == kWindowLengths.size(), "its lists disagree in length");
  return counts;
}

}  // namespace midi
