#include "sampling/sampler.h"

#include <algorithm>

#include "tokens/encoder.h"

namespace midi {
namespace {

constexpr int kMaxAttempts = 10'000;
constexpr const char* kWrongIndex = "its window index disagrees with its bars";

// Runs `read`, and names the piece if it turns out to be damaged.
auto reading_piece(size_t index, auto read) {
  try {
    return read();
  } catch (const Damaged& error) {
    throw Damaged("piece " + std::to_string(index) + ": " + error.what());
  }
}

size_t draw_start(const PieceView& piece, uint32_t length_value, uint8_t min_tracks,
                  Random& random) {
  const size_t bars = piece.bar_count();
  const size_t length = kWindowLengths[length_value];
  expect_intact(length <= bars, kWrongIndex);
  const auto counts = piece.window_tracks.subspan(length_value * bars, bars - length + 1);
  const auto is_valid = [&](uint8_t tracks) { return tracks >= min_tracks; };
  const auto valid = static_cast<size_t>(std::count_if(counts.begin(), counts.end(), is_valid));
  size_t to_skip = random.below(valid);
  for (size_t start = 0; start < counts.size(); ++start) {
    if (is_valid(counts[start]) && to_skip-- == 0) return start;
  }
  throw Damaged(kWrongIndex);
}

void find_qualifying(const PieceView& piece, size_t start, size_t length,
                     std::vector<uint32_t>& tracks) {
  tracks.resize(piece.track_count());
  size_t found = 0;
  for (uint32_t track = 0; track < piece.track_count(); ++track) {
    const uint32_t* cells = &piece.cells[track * piece.bar_count() + start];
    size_t with_onsets = 0;
    for (size_t bar = 0; bar < length; ++bar) with_onsets += cells[bar] != cells[bar + 1];
    tracks[found] = track;
    found += qualifies(with_onsets, length);
  }
  tracks.resize(found);
}

void shuffle_and_cut(std::vector<uint32_t>& tracks, size_t most, Random& random) {
  const size_t kept = std::min(tracks.size(), most);
  for (size_t place = 0; place < kept; ++place) {
    std::swap(tracks[place], tracks[place + random.below(tracks.size() - place)]);
  }
  tracks.resize(kept);
}

int draw_transposition(const Window& window, int furthest, Random& random) {
  const auto [down, up] = furthest > 0 ? window.room_to_transpose() : std::pair(0, 0);
  const int lowest = std::max(down, -furthest);
  const int highest = std::min(up, furthest);
  return lowest + static_cast<int>(random.below(static_cast<size_t>(highest - lowest + 1)));
}

}  // namespace

Sampler::Sampler(Corpus corpus, SamplerSettings settings)
    : corpus_(std::move(corpus)),
      settings_(std::move(settings)),
      vocabulary_(Vocabulary::named(settings_.encoder)) {
  if (settings_.min_tracks < 1 || settings_.max_tracks < settings_.min_tracks ||
      settings_.num_bars.empty() || !(std::abs(settings_.velocity_jitter) <= 1)) {
    throw BadRequest("min_tracks, max_tracks, num_bars or velocity_jitter is out of range.");
  }
  if (corpus_.size() == 0) throw BadRequest("There are no pieces to draw from.");
  fill_pools();
  // Only a draw can tell whether any window fits in max_length.
  Random random(settings_.seed, 0, 0);
  Scratch scratch{Window(vocabulary_, settings_.quantize), {}};
  draw_window(random, scratch);
}

void Sampler::fill_pools() {
  for (const int64_t bars : settings_.num_bars)
    pools_.push_back({vocabulary_.window_length_value(bars), {}});
  uint8_t most = 0;
  for (size_t index = 0; index < corpus_.size(); ++index) {
    const auto counts = reading_piece(index, [&] { return corpus_.most_tracks(index); });
    for (Pool& pool : pools_) {
      const uint8_t tracks = counts[pool.length_value];
      if (tracks >= settings_.min_tracks) pool.pieces.push_back(static_cast<uint32_t>(index));
      most = std::max(most, tracks);
    }
  }
  std::erase_if(pools_, [](const Pool& pool) { return pool.pieces.empty(); });
  if (!pools_.empty()) return;
  if (most == 0) {
    throw BadRequest(
        "No piece has a window of num_bars bars, in meters that have tokens, where a track plays "
        "in three quarters of the bars. Lower num_bars if you can, or add longer pieces.");
  }
  throw BadRequest("No window has min_tracks=" + std::to_string(settings_.min_tracks) +
                   " tracks that play in three quarters of its bars. Lower min_tracks to " +
                   std::to_string(most) + ".");
}

void Sampler::draw(uint64_t epoch, std::span<const uint64_t> numbers, size_t longest,
                   Rows& rows) const {
  Scratch scratch{Window(vocabulary_, settings_.quantize), {}};
  for (const uint64_t number : numbers) {
    Random random(settings_.seed, epoch, number);
    const size_t first_id = rows.ids.size();
    int32_t windows = 0;
    do {
      rows.origins.push_back(draw_window(random, scratch));
      encode(scratch.window, {}, rows.ids);
      for (const WindowTrack& track : scratch.window.tracks()) {
        rows.tracks.push_back(static_cast<int32_t>(track.index));
        rows.infill.push_back(track.infill);
      }
      ++windows;
    } while (settings_.fill_rows && rows.ids.size() - first_id < settings_.max_length);
    if (settings_.fill_rows) rows.ids.resize(first_id + settings_.max_length);
    rows.lengths.push_back(static_cast<int32_t>(rows.ids.size() - first_id));
    rows.window_counts.push_back(windows);
    if (static_cast<size_t>(rows.lengths.back()) > longest) {
      throw BadRequest("The batch would take gigabytes. Lower max_length or batch_size.");
    }
  }
}

Origin Sampler::draw_window(Random& random, Scratch& scratch) const {
  Window& window = scratch.window;
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    const Pool& pool = pools_[random.below(pools_.size())];
    const uint32_t index = pool.pieces[random.below(pool.pieces.size())];
    const double factor = 1 + settings_.velocity_jitter * (2 * random.unit() - 1);
    const auto attempt_piece = [&] {
      return try_piece(corpus_.piece(index), pool.length_value, factor, random, scratch);
    };
    if (!reading_piece(index, attempt_piece)) continue;
    const int transposition = draw_transposition(window, settings_.transpose, random);
    if (transposition != 0) window.transpose(transposition);
    return {.piece = index,
            .start_bar = static_cast<int32_t>(window.start_bar()),
            .num_bars = static_cast<int32_t>(window.bars().size()),
            .track_count = static_cast<int32_t>(window.tracks().size()),
            .transposition = transposition,
            .velocity_factor = factor};
  }
  throw BadRequest("None of " + std::to_string(kMaxAttempts) +
                   " windows fitted in max_length=" + std::to_string(settings_.max_length) +
                   " tokens. Raise max_length, or lower min_tracks.");
}

// Draws a start, and tries ever fewer bars from there until enough tracks fit.
bool Sampler::try_piece(const PieceView& piece, uint32_t length_value, double velocity_factor,
                        Random& random, Scratch& scratch) const {
  const size_t start = draw_start(piece, length_value, settings_.min_tracks, random);
  for (uint32_t value = length_value + 1; value-- > 0;) {
    const size_t length = kWindowLengths[value];
    find_qualifying(piece, start, length, scratch.tracks);
    if (scratch.tracks.size() < settings_.min_tracks) {
      expect_intact(value < length_value, kWrongIndex);
      continue;
    }
    expect_intact(scratch.window.reset(piece, start, length, velocity_factor), kWrongIndex);
    shuffle_and_cut(scratch.tracks, settings_.max_tracks, random);
    if (add_tracks(random, scratch)) return true;
  }
  return false;
}

// Stopping at the first track that overflows is the same as dropping tracks from the end.
bool Sampler::add_tracks(Random& random, Scratch& scratch) const {
  Window& window = scratch.window;
  for (const uint32_t track : scratch.tracks) window.prefetch_track(track);
  const size_t bars = window.bars().size();
  const bool wants_infill = random.unit() < settings_.infill;
  const double share = random.unit() / 2;

  bool owes_infill = wants_infill;
  size_t length = header_length(vocabulary_);
  for (const uint32_t track : scratch.tracks) {
    uint16_t infill = 0;
    for (size_t bar = 0; wants_infill && bar < bars; ++bar) {
      infill |= static_cast<uint16_t>((random.unit() < share) << bar);
    }
    if (!window.add_track(track, infill, settings_.max_length)) break;
    length += track_length(window, window.tracks().back());
    if (length + (owes_infill && infill == 0 ? kInfillTokens : 0) > settings_.max_length) {
      window.drop_last_track();
      break;
    }
    owes_infill &= infill == 0;
  }
  if (window.tracks().size() < settings_.min_tracks) return false;
  if (owes_infill) {
    const size_t cell = random.below(window.tracks().size() * bars);
    window.fill_in(cell / bars, cell % bars);
  }
  return true;
}

}  // namespace midi
