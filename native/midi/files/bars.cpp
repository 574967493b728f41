#include "files/bars.h"

#include <algorithm>
#include <map>

#include "piece/builder.h"
#include "piece/errors.h"
#include "piece/numbers.h"

namespace midi {
namespace {

struct Bar {
  int64_t first_tick;
  int64_t first_unit;  // as if every earlier bar had its full length, even one that was cut short
  int64_t units;
};

// Every meter event starts a bar, even in the middle of one.
std::vector<Bar> lay_out_bars(const Song& song, PieceBuilder& builder) {
  std::map<int64_t, Meter> meters = {{0, Meter{}}};
  for (const auto& [tick, meter] : song.meters) {
    meters[tick] = meter;
    if (meters.size() > kMaxBars) throw Unreadable("too many bars");
  }
  int64_t last_tick = meters.rbegin()->first + 1;
  for (const Song::Note& note : song.notes) last_tick = std::max(last_tick, note.end);

  std::vector<Bar> bars;
  const double per_quarter = song.ticks_per_quarter;
  double elapsed = 0;
  for (auto change = meters.begin(); change != meters.end();) {
    const auto [first_tick, meter] = *change++;
    const int64_t end = change == meters.end() ? last_tick : change->first;
    const uint32_t ticks = meter.length(song.ticks_per_quarter);
    const double units = double{kUnitsPerQuarter} * ticks / per_quarter;
    const auto steps = static_cast<uint32_t>(round_even(ticks / per_quarter * kStepsPerQuarter));
    for (int64_t tick = first_tick; tick < end; tick += ticks) {
      builder.add_bar(meter, steps);
      bars.push_back({tick, round_away(elapsed), round_away(units)});
      elapsed += units;
    }
  }
  return bars;
}

// The bar that holds `tick`. It is `from` or a later one, and most often not much later.
inline size_t find_bar(const std::vector<Bar>& bars, size_t from, int64_t tick) {
  for (const size_t near = from + 2; from < near; ++from) {
    if (from + 1 == bars.size() || tick < bars[from + 1].first_tick) return from;
  }
  const auto after = std::partition_point(bars.begin(), bars.end(),
                                          [&](const Bar& bar) { return bar.first_tick <= tick; });
  return static_cast<size_t>(after - bars.begin()) - 1;
}

void place_notes(std::span<const Song::Note> notes, const std::vector<Bar>& bars,
                 double ticks_per_quarter, std::vector<PlacedNote>& placed) {
  const auto units_into = [&](const Bar& bar, int64_t tick) {
    return static_cast<double>(tick - bar.first_tick) / ticks_per_quarter * kUnitsPerQuarter;
  };
  placed.resize(notes.size());
  size_t count = 0;
  size_t bar = 0;
  for (const Song::Note& note : notes) {
    bar = find_bar(bars, bar, note.start);
    const double exact_onset = units_into(bars[bar], note.start);
    const int64_t onset = round_away(exact_onset);
    if (onset >= bars[bar].units) continue;
    const double residual = (exact_onset - static_cast<double>(onset)) * kResidualsPerUnit;
    const Bar& last_bar = bars[find_bar(bars, bar, note.end)];
    const int64_t end = last_bar.first_unit + round_away(units_into(last_bar, note.end));
    const int64_t duration = std::clamp<int64_t>(end - bars[bar].first_unit - onset, 1, UINT32_MAX);
    placed[count++] = {.onset = static_cast<uint32_t>(onset),
                       .duration = static_cast<uint32_t>(duration),
                       .bar = static_cast<uint16_t>(bar),
                       .residual = static_cast<int16_t>(round_away(residual)),
                       .pitch = note.pitch,
                       .velocity = note.velocity};
  }
  placed.resize(count);
}

}  // namespace

Piece read_midi(Bytes file, Warnings& warnings, Programs programs) {
  const Song song = read_song(file, warnings, programs);
  PieceBuilder builder;
  builder.reserve_notes(song.notes.size());
  const std::vector<Bar> bars = lay_out_bars(song, builder);

  std::span<const Song::Note> notes_left = song.notes;
  std::vector<PlacedNote> placed;
  for (const Song::Track& track : song.tracks) {
    place_notes(notes_left.first(track.note_count), bars, song.ticks_per_quarter, placed);
    notes_left = notes_left.subspan(track.note_count);
    if (placed.size() < track.note_count) warnings.insert(kNotesPastBar);
    builder.add_track(track.program, track.is_drum, placed);
  }
  return std::move(builder).finish();
}

}  // namespace midi
