// Which windows of a piece are worth training on.
#pragma once

#include "piece/piece.h"

namespace midi {

// A track qualifies for a window if three quarters of its bars there hold an onset.
constexpr bool qualifies(size_t bars_with_onsets, size_t bars) {
  return 4 * bars_with_onsets >= 3 * bars;
}

// Fills window_tracks and most_tracks from the other columns. Counts stop at 255, and are 0 for
// a window that runs past the end or holds a meter without a token.
void index_windows(Piece& piece);

}  // namespace midi
