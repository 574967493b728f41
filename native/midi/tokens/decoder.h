// From token ids back to a piece.
#pragma once

#include <span>

#include "piece/piece.h"
#include "tokens/vocabulary.h"

namespace midi {

// Reads the first window in `ids`, with its filled-in bars put back in their places. A model may
// write anything, so tokens that make no sense where they stand are passed over.
// Throws BadRequest for an id outside the vocabulary, and Unreadable beyond a piece's size limits.
Piece decode(std::span<const int64_t> ids, const Vocabulary& vocabulary);

}  // namespace midi
