// From a window to token ids.
#pragma once

#include <optional>
#include <vector>

#include "tokens/window.h"

namespace midi {

// Choices that only some vocabularies can express.
struct Switches {
  std::optional<uint32_t> genre = {};
  bool velocity = true;
  bool microtiming = true;
};

// What a bar gains by being filled in: a placeholder, a start and an end.
inline constexpr size_t kInfillTokens = 3;

// A window's length in tokens is exactly that of its header plus that of each track.
size_t header_length(const Vocabulary& vocabulary, const Switches& switches = {});
size_t track_length(const Window& window, const WindowTrack& track, const Switches& switches = {});

// Appends the window's tokens to `ids`.
void encode(const Window& window, const Switches& switches, std::vector<TokenId>& ids);

// A window as a user asks for it, with nothing checked yet.
struct Selection {
  int64_t start_bar;
  int64_t num_bars;
  std::vector<int64_t> tracks;
  std::vector<std::pair<int64_t, int64_t>> infill;  // place in `tracks`, bar in the window
};

// A piece that is shorter than the window ends in silent bars. Throws BadRequest and Damaged.
std::vector<TokenId> encode(const PieceView& piece, const Selection& selection,
                            const Vocabulary& vocabulary, Quantize quantize,
                            const Switches& switches = {});

}  // namespace midi
