// Draws augmented windows from a corpus.
#pragma once

#include <string>
#include <vector>

#include "piece/corpus.h"
#include "sampling/random.h"
#include "tokens/window.h"

namespace midi {

struct SamplerSettings {
  std::string encoder = "yellow";
  Quantize quantize = Quantize::Floor;
  std::vector<int64_t> num_bars = {4};
  uint8_t min_tracks = 2;
  uint8_t max_tracks = 12;
  uint8_t transpose = 6;
  double velocity_jitter = 0.2;
  double infill = 0.75;
  uint32_t max_length = 2048;
  bool fill_rows = false;  // lay windows end to end until a row has max_length tokens
  uint64_t seed = 0;
};

// Where a window came from, and what was done to it.
struct Origin {
  int64_t piece;
  int32_t start_bar;
  int32_t num_bars;
  int32_t track_count;
  int32_t transposition;
  double velocity_factor;
};

// Consecutive rows, with each list laid end to end.
struct Rows {
  std::vector<TokenId> ids;
  std::vector<int32_t> lengths;        // one a row
  std::vector<int32_t> window_counts;  // one a row
  std::vector<Origin> origins;         // one a window
  std::vector<int32_t> tracks;         // one a track of a window
  std::vector<uint16_t> infill;        // likewise: a bit for each bar
};

// Immutable once made, so any number of threads may draw from it.
class Sampler {
 public:
  // Reads four bytes a piece. Throws BadRequest if no window suits the settings, and Damaged.
  Sampler(Corpus corpus, SamplerSettings settings);

  // Appends these rows, each a pure function of the seed, the epoch and its number. Throws
  // BadRequest for a row of more than `longest` tokens, and Damaged.
  void draw(uint64_t epoch, std::span<const uint64_t> numbers, size_t longest, Rows& rows) const;

 private:
  // The pieces that have a window of kWindowLengths[length_value] bars.
  struct Pool {
    uint32_t length_value;
    std::vector<uint32_t> pieces;
  };
  struct Scratch {
    Window window;
    std::vector<uint32_t> tracks;
  };

  void fill_pools();
  Origin draw_window(Random& random, Scratch& scratch) const;
  bool try_piece(const PieceView& piece, uint32_t length_value, double velocity_factor,
                 Random& random, Scratch& scratch) const;
  bool add_tracks(Random& random, Scratch& scratch) const;

  Corpus corpus_;
  SamplerSettings settings_;
  const Vocabulary& vocabulary_;
  std::vector<Pool> pools_;
};

}  // namespace midi
