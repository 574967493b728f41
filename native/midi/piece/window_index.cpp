#include "piece/window_index.h"

#include <algorithm>

#include "piece/meter.h"

namespace midi {
namespace {

// Sets totals[bar] to the number of earlier bars for which `holds` is true.
void count_bars(std::vector<uint16_t>& totals, auto holds) {
  for (size_t bar = 0; bar + 1 < totals.size(); ++bar) {
    totals[bar + 1] = static_cast<uint16_t>(totals[bar] + holds(bar));
  }
}

// Calls update(entry, bars counted in its window, window length) for each whole window.
void update_windows(Piece& piece, const std::vector<uint16_t>& totals, auto update) {
  const size_t bars = piece.bar_count();
  const uint16_t* before = totals.data();
  uint8_t* entries = piece.window_tracks.data();
  for (const size_t length : kWindowLengths) {
    for (size_t start = 0; start + length <= bars; ++start) {
      update(entries[start], static_cast<uint16_t>(before[start + length] - before[start]), length);
    }
    entries += bars;
  }
}

}  // namespace

void index_windows(Piece& piece) {
  const size_t bars = piece.bar_count();
  piece.window_tracks.assign(kWindowLengths.size() * bars, 0);
  std::vector<uint16_t> totals(bars + 1);

  for (size_t track = 0; track < piece.track_count(); ++track) {
    const uint32_t* cells = &piece.cells[track * bars];
    count_bars(totals, [&](size_t bar) { return cells[bar] < cells[bar + 1]; });
    update_windows(piece, totals, [](uint8_t& tracks, size_t with_onsets, size_t length) {
      tracks = static_cast<uint8_t>(tracks + ((tracks < 255) & qualifies(with_onsets, length)));
    });
  }

  count_bars(totals, [&](size_t bar) { return !meter_value(meter_of(piece, bar)); });
  update_windows(piece, totals, [](uint8_t& tracks, size_t unknown_meters, size_t) {
    if (unknown_meters > 0) tracks = 0;
  });

  piece.most_tracks.assign(kWindowLengths.size(), 0);
  auto entry = piece.window_tracks.cbegin();
  for (uint8_t& most : piece.most_tracks) {
    for (size_t start = 0; start < bars; ++start) most = std::max(most, *entry++);
  }
}

}  // namespace midi
