#pragma once

#include <span>

#include "piece/meter.h"
#include "piece/piece.h"

namespace midi {

// A note that has found its bar. The fields are those of PieceColumns.
struct PlacedNote {
  uint32_t onset;
  uint32_t duration;
  uint16_t bar;
  int16_t residual;
  uint8_t pitch;
  uint8_t velocity;
};

// Makes a Piece from all its bars and then its tracks. Throws Unreadable beyond the size limits.
class PieceBuilder {
 public:
  void reserve_notes(size_t count);
  void add_bar(Meter meter, uint32_t steps);
  // Sorts `notes` in place. A track without any is left out.
  void add_track(uint8_t instrument, bool is_drum, std::span<PlacedNote> notes);
  Piece finish() &&;

 private:
  Piece piece_;
};

// Equal for pieces whose notes have the same times, lengths and pitches, whatever their
// resolution, tracks, instruments and velocities.
uint64_t notes_hash(const Piece& piece);

}  // namespace midi
