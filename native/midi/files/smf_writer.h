#pragma once

#include <string>

#include "piece/piece.h"

namespace midi {

// The bytes of a type 1 MIDI file at 120 quarters a minute, with every bar at its full length.
std::string write_midi(const Piece& piece);

}  // namespace midi
