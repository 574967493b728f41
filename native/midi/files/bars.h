// From ticks to bars, with the very arithmetic of midigpt, on which its token ids depend.
#pragma once

#include "files/smf_reader.h"
#include "piece/errors.h"
#include "piece/piece.h"

namespace midi {

// Reads a standard MIDI file and deals its notes into bars. Throws Unreadable.
Piece read_midi(Bytes file, Warnings& warnings, Programs programs = Programs::shared);

}  // namespace midi
