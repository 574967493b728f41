// A few bars of a few tracks, checked and moved onto an encoder's grid.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "piece/meter.h"
#include "piece/piece.h"
#include "tokens/vocabulary.h"

namespace midi {

inline constexpr uint32_t kMaxWindowBars = kWindowLengths.back();

enum class Quantize {
  Floor,    // as midigpt does, and its checkpoints expect
  Nearest,  // a note just before a bar line moves on to the next bar
};

struct WindowNote {
  uint32_t duration;  // in steps
  uint8_t step;
  uint8_t pitch;
  uint8_t level;  // of velocity
  uint8_t delta;  // twelfths of a step by which it is late
};

struct WindowBar {
  uint8_t meter_value;
  uint32_t steps;
};

struct WindowTrack {
  uint32_t index;  // in the piece
  uint8_t instrument;
  bool is_drum;
  uint16_t infill;  // bit n is set if bar n is to be filled in
  std::array<uint32_t, kMaxWindowBars + 1> first_notes;

  bool fills_in(size_t bar) const { return (infill >> bar & 1) != 0; }
};

// Reused from one window to the next, so that it soon stops allocating.
class Window {
 public:
  Window(const Vocabulary& vocabulary, Quantize quantize)
      : vocabulary_(vocabulary), quantize_(quantize) {}

  // Starts again with no tracks. `start_bar` is in the piece, and later bars that are not are
  // silent. Returns false if a meter has no token.
  [[nodiscard]] bool reset(const PieceView& piece, size_t start_bar, size_t bar_count,
                           double velocity_factor = 1);

  // Starts to fetch a track's notes from memory, ahead of add_track().
  void prefetch_track(size_t index) const;
  // Adds one of the piece's tracks, unless that would make more than about `max_notes`.
  // Throws Damaged.
  bool add_track(size_t index, uint16_t infill, size_t max_notes = SIZE_MAX);
  void drop_last_track();
  void fill_in(size_t track, size_t bar) {
    tracks_[track].infill |= static_cast<uint16_t>(1 << bar);
  }

  // The furthest transpositions, down and up, that keep every pitch in range.
  std::pair<int, int> room_to_transpose() const;
  // Drums stay as they are.
  void transpose(int semitones);

  const Vocabulary& vocabulary() const { return vocabulary_; }
  size_t start_bar() const { return start_bar_; }
  std::span<const WindowBar> bars() const { return std::span(bars_).first(bar_count_); }
  std::span<const WindowTrack> tracks() const { return tracks_; }

  // Notes come by bar, step and pitch.
  std::span<const WindowNote> notes() const { return {notes_.data(), note_count_}; }
  std::span<const WindowNote> notes(const WindowTrack& track) const {
    return notes(track, 0, bar_count_);
  }
  std::span<const WindowNote> notes(const WindowTrack& track, size_t bar, size_t bars = 1) const {
    return {notes_.data() + track.first_notes[bar], notes_.data() + track.first_notes[bar + bars]};
  }

 private:
  struct NoteRange {
    size_t first = 0;
    size_t end = 0;
    size_t size() const { return end - first; }
  };

  NoteRange stored_notes(size_t track, size_t bar) const;
  NoteRange early_notes(size_t track, size_t bar) const;
  void append(NoteRange range);
  void move_over_bar_lines(size_t bar, size_t first, size_t early_count);

  const Vocabulary& vocabulary_;
  Quantize quantize_;
  PieceView piece_;
  size_t start_bar_ = 0;
  size_t bar_count_ = 0;
  double velocity_factor_ = 1;
  std::array<WindowBar, kMaxWindowBars> bars_{};
  std::vector<WindowTrack> tracks_;
  std::vector<WindowNote> notes_;  // only grows; the first note_count_ are in use
  size_t note_count_ = 0;
};

}  // namespace midi
