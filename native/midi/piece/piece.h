// A piece of music as columns, laid out as they are stored in Arrow.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace midi {

// Times are stored in units, and encoded in steps.
inline constexpr uint32_t kUnitsPerQuarter = 480;
inline constexpr uint32_t kStepsPerQuarter = 12;
inline constexpr uint32_t kUnitsPerStep = kUnitsPerQuarter / kStepsPerQuarter;
inline constexpr uint32_t kResidualsPerUnit = 480;

inline constexpr size_t kMaxBars = 1 << 14;
inline constexpr size_t kMaxNotes = 1 << 22;

// Every window length, in bars, that some encoder allows.
inline constexpr std::array<uint32_t, 4> kWindowLengths = {4, 8, 12, 16};

// A track qualifies for a window if three quarters of its bars there hold an onset.
constexpr bool qualifies(size_t bars_with_onsets, size_t bars) {
  return 4 * bars_with_onsets >= 3 * bars;
}

template <template <class> class Column>
struct PieceColumns {
  // One entry a note, by track, bar, step and pitch, and then in file order.
  Column<uint32_t> onset;    // units from the start of its bar
  Column<int16_t> residual;  // how far the true onset lies from that
  Column<uint32_t> duration;
  Column<uint8_t> pitch;
  Column<uint8_t> velocity;

  // One entry a track.
  Column<uint8_t> instrument;
  Column<uint8_t> is_drum;

  // One entry a bar.
  Column<uint8_t> numerator;
  Column<uint8_t> denominator;
  Column<uint16_t> steps;

  // A cell is one bar of one track. At track * bars + bar: its first note. Last: the note count.
  Column<uint32_t> cells;
  // At n * bars + bar: how many tracks qualify for the window of kWindowLengths[n] from that bar.
  Column<uint8_t> window_tracks;
  // At n: the greatest of those counts, so that a corpus opens without reading them.
  Column<uint8_t> most_tracks;

  size_t note_count() const { return onset.size(); }
  size_t track_count() const { return instrument.size(); }
  size_t bar_count() const { return steps.size(); }
};

// Calls visit(name, column...) for each column, across any number of PieceColumns.
void for_each_column(auto&& visit, auto&... pieces) {
  visit("notes.onset", pieces.onset...);
  visit("notes.residual", pieces.residual...);
  visit("notes.duration", pieces.duration...);
  visit("notes.pitch", pieces.pitch...);
  visit("notes.velocity", pieces.velocity...);
  visit("tracks.instrument", pieces.instrument...);
  visit("tracks.is_drum", pieces.is_drum...);
  visit("bars.numerator", pieces.numerator...);
  visit("bars.denominator", pieces.denominator...);
  visit("bars.steps", pieces.steps...);
  visit("cells", pieces.cells...);
  visit("window_tracks", pieces.window_tracks...);
  visit("most_tracks", pieces.most_tracks...);
}

template <class T>
using Owned = std::vector<T>;
template <class T>
using Borrowed = std::span<const T>;

// Only PieceBuilder makes a Piece, so its values can be trusted.
using Piece = PieceColumns<Owned>;
// A view's columns agree in length, but their values may be anything: check each before use.
using PieceView = PieceColumns<Borrowed>;

inline PieceView view_of(const Piece& piece) {
  PieceView view;
  for_each_column([](const char*, auto& to, const auto& from) { to = from; }, view, piece);
  return view;
}

}  // namespace midi
