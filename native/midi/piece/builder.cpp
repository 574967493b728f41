#include "piece/builder.h"

#include <algorithm>
#include <utility>

#include "piece/errors.h"
#include "piece/numbers.h"
#include "piece/sorting.h"

namespace midi {
namespace {

// Empty cells cost a file nothing, so without a limit a few bytes could ask for gigabytes.
constexpr size_t kFreeCells = 1 << 18;
constexpr size_t kCellsPerNote = 16;

template <class T>
void append_field(std::vector<T>& column, std::span<const PlacedNote> notes, T PlacedNote::*field) {
  column.resize(column.size() + notes.size());
  T* out = column.data() + column.size() - notes.size();
  for (const PlacedNote& note : notes) *out++ = note.*field;
}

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

// Fills window_tracks and most_tracks from the other columns. Counts stop at 255, and are 0 for
// a window that runs past the end or holds a meter without a token.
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

}  // namespace

void PieceBuilder::reserve_notes(size_t count) {
  [count](auto&... columns) { (columns.reserve(count), ...); }(
      piece_.onset, piece_.residual, piece_.duration, piece_.pitch, piece_.velocity);
}

void PieceBuilder::add_bar(Meter meter, uint32_t steps) {
  if (piece_.bar_count() == kMaxBars) throw Unreadable("too many bars");
  piece_.numerator.push_back(meter.numerator);
  piece_.denominator.push_back(meter.denominator);
  piece_.steps.push_back(static_cast<uint16_t>(steps));
}

void PieceBuilder::add_track(uint8_t instrument, bool is_drum, std::span<PlacedNote> notes) {
  if (notes.empty()) return;
  const size_t first_note = piece_.note_count();
  const size_t note_count = first_note + notes.size();
  if (note_count > kMaxNotes) throw Unreadable("too many notes");
  if (piece_.cells.size() + piece_.bar_count() > kFreeCells + kCellsPerNote * note_count) {
    throw Unreadable("too many empty bars");
  }
  piece_.instrument.push_back(instrument);
  piece_.is_drum.push_back(is_drum);

  sort_nearly_sorted(notes, [](const PlacedNote& note) {
    return uint64_t{note.bar} << 40 | uint64_t{note.onset / kUnitsPerStep} << 8 | note.pitch;
  });
  append_field(piece_.onset, notes, &PlacedNote::onset);
  append_field(piece_.residual, notes, &PlacedNote::residual);
  append_field(piece_.duration, notes, &PlacedNote::duration);
  append_field(piece_.pitch, notes, &PlacedNote::pitch);
  append_field(piece_.velocity, notes, &PlacedNote::velocity);

  for (size_t bar = 0, note = 0; bar < piece_.bar_count(); ++bar) {
    piece_.cells.push_back(static_cast<uint32_t>(first_note + note));
    while (note < notes.size() && notes[note].bar == bar) ++note;
  }
}

Piece PieceBuilder::finish() && {
  piece_.cells.push_back(static_cast<uint32_t>(piece_.note_count()));
  index_windows(piece_);
  return std::move(piece_);
}

uint64_t notes_hash(const Piece& piece) {
  uint64_t sum = 0;  // a sum, so that the order of tracks does not matter
  for (size_t track = 0, cell = 0; track < piece.track_count(); ++track) {
    uint64_t bar_start = 0;
    for (const uint16_t steps : piece.steps) {
      for (size_t note = piece.cells[cell]; note < piece.cells[cell + 1]; ++note) {
        const uint64_t place = (bar_start + piece.onset[note]) << 8 | piece.pitch[note];
        sum += scramble(scramble(place + 1) + piece.duration[note]);
      }
      bar_start += steps * kUnitsPerStep;
      ++cell;
    }
  }
  return sum;
}

}  // namespace midi
