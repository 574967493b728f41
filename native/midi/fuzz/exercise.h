// What the fuzz targets do with a piece. A broken promise aborts, as a sanitizer's finding does.
#pragma once

#include "piece/corpus.h"

namespace midi::fuzz {

// Encodes windows with each encoder, decodes them, and writes and rereads the piece.
void exercise(const Piece& piece);

// Draws a few rows with settings picked by `seed`. Throws Damaged.
void sample(const PieceBatch& pieces, uint64_t seed);

}  // namespace midi::fuzz
