#include "tokens/attributes.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>

#include "piece/numbers.h"

namespace midi {
namespace {

using Notes = std::span<const WindowNote>;

// How often each of a few small values occurs.
template <size_t Size>
struct Histogram {
  std::array<uint64_t, Size> counts{};

  // The value at this place in sorted order, or 0 if there is none.
  uint32_t at(uint64_t place) const {
    for (uint32_t value = 0; value < Size; ++value) {
      if (place < counts[value]) return value;
      place -= counts[value];
    }
    return 0;
  }

  // What midigpt calls the minimum and the maximum: the 15th and the 85th percentile.
  std::pair<uint32_t, uint32_t> usual_range() const {
    const uint64_t total = std::accumulate(counts.begin(), counts.end(), uint64_t{0});
    const auto quantile = [&](double share) {
      const int64_t place = round_even(static_cast<double>(total) * share);
      return at(std::min(static_cast<uint64_t>(place), total - 1));
    };
    return {quantile(0.15), quantile(0.85)};
  }
};

// The usual range of voices, less one, over the steps before `end` at which any note sounds.
std::pair<uint32_t, uint32_t> polyphony(const Window& window, const WindowTrack& track,
                                        size_t first_bar, size_t bars, uint32_t end) {
  // The roll reaches past every onset. The rare note that outlasts it goes in a list, so that a
  // drone of a million steps costs no more than any other note.
  constexpr uint32_t kRollSteps = (kMaxWindowBars + 1) * kMaxBarSteps;
  const uint32_t roll_end = std::min(end, kRollSteps);
  std::array<int32_t, kRollSteps + 1> changes;
  std::fill_n(changes.begin(), roll_end + 1, 0);
  std::vector<uint32_t> late_ends;
  uint32_t bar_start = 0;
  for (size_t bar = first_bar; bar < first_bar + bars; ++bar) {
    for (const WindowNote& note : window.notes(track, bar)) {
      const uint32_t start = bar_start + note.step;
      const uint32_t stop = std::min(start + note.duration, end);
      ++changes[std::min(start, roll_end)];
      --changes[std::min(stop, roll_end)];
      if (stop > roll_end) late_ends.push_back(stop);
    }
    bar_start += window.bars()[bar].steps;
  }

  Histogram<10> voices;
  uint32_t counted = 0;
  const auto count_until = [&](uint32_t step, size_t sounding) {
    if (sounding > 0) voices.counts[std::min<size_t>(sounding, 10) - 1] += step - counted;
    counted = step;
  };
  int32_t sounding = 0;
  for (uint32_t step = 0; step < roll_end; ++step) {
    if (changes[step] == 0) continue;
    count_until(step, static_cast<size_t>(sounding));
    sounding += changes[step];
  }
  count_until(roll_end, static_cast<size_t>(sounding));
  std::sort(late_ends.begin(), late_ends.end());
  size_t still_sounding = late_ends.size();
  for (const uint32_t stop : late_ends) count_until(stop, still_sounding--);
  return voices.usual_range();
}

std::pair<uint32_t, uint32_t> track_polyphony(const Window& window, const WindowTrack& track) {
  uint32_t latest_end = 1;
  uint32_t bar_start = 0;
  for (size_t bar = 0; bar < window.bars().size(); ++bar) {
    for (const WindowNote& note : window.notes(track, bar)) {
      latest_end = std::max(latest_end, bar_start + note.step + note.duration);
    }
    bar_start += window.bars()[bar].steps;
  }
  return polyphony(window, track, 0, window.bars().size(), latest_end - 1);
}

std::pair<uint32_t, uint32_t> duration_classes(Notes notes) {
  Histogram<6> classes;  // one more for each doubling from three steps
  for (const WindowNote& note : notes)
    ++classes.counts[std::bit_width(std::min(note.duration, 48u) / 3)];
  return classes.usual_range();
}

uint32_t density(size_t notes) {
  constexpr std::array<size_t, 9> kBounds = {2, 3, 5, 8, 10, 12, 15, 18, 26};
  return static_cast<uint32_t>(std::lower_bound(kBounds.begin(), kBounds.end(), notes) -
                               kBounds.begin());
}

uint32_t track_density(const Window& window, const WindowTrack& track) {
  int bars = 0;
  for (size_t bar = 0; bar < window.bars().size(); ++bar) bars += !window.notes(track, bar).empty();
  const double mean = static_cast<double>(window.notes(track).size()) / std::max(bars, 1);
  return density(static_cast<size_t>(round_even(mean)));
}

uint32_t pitch_range(Notes notes) {
  uint32_t lowest = 127;
  uint32_t highest = 0;
  for (const WindowNote& note : notes) {
    lowest = std::min<uint32_t>(lowest, note.pitch);
    highest = std::max<uint32_t>(highest, note.pitch);
  }
  return notes.empty() ? 0 : highest - lowest;
}

// Krumhansl and Kessler's profiles, matched against how long each pitch class sounds.
uint32_t key(Notes notes) {
  constexpr double kProfiles[2][12] = {
      {6.35, 2.23, 3.48, 2.33, 4.38, 4.09, 2.52, 5.19, 2.39, 3.66, 2.29, 2.88},
      {6.33, 2.68, 3.52, 5.38, 2.60, 3.53, 2.54, 4.75, 3.98, 2.69, 3.34, 3.17}};
  if (notes.empty()) return 24;
  std::array<int64_t, 12> totals{};
  for (const WindowNote& note : notes) totals[note.pitch % 12u] += note.duration;
  std::array<double, 24> scores{};
  for (size_t pitch = 0; pitch < 12; ++pitch) {
    for (size_t tonic = 0; tonic < 12; ++tonic) {
      const size_t degree = pitch >= tonic ? pitch - tonic : pitch + 12 - tonic;
      scores[tonic] += kProfiles[0][degree] * static_cast<double>(totals[pitch]);
      scores[tonic + 12] += kProfiles[1][degree] * static_cast<double>(totals[pitch]);
    }
  }
  return static_cast<uint32_t>(std::max_element(scores.begin(), scores.end()) - scores.begin());
}

uint32_t silence(const Window& window, const WindowTrack& track) {
  double shares = 0;
  int64_t bar_start = 0;
  for (size_t bar = 0; bar < window.bars().size(); ++bar) {
    const int64_t steps = kMeters[window.bars()[bar].meter_value].length(kStepsPerQuarter);
    int64_t silent = steps;
    int64_t reached = 0;
    for (const WindowNote& note : window.notes(track, bar)) {
      // The step already counts from the bar's start, but midigpt subtracts that again.
      const int64_t start = note.step - bar_start;
      const int64_t stop = std::min(start + note.duration, steps);
      silent -= std::max<int64_t>(0, stop - std::max(start, reached));
      reached = std::max(reached, stop);
    }
    shares += static_cast<double>(silent) / static_cast<double>(steps);
    bar_start += steps;
  }
  return static_cast<uint32_t>(shares / static_cast<double>(window.bars().size()) * 10);
}

// The median metric level of the onsets: even for duple subdivisions, odd for triple ones.
uint32_t nomml(Notes notes) {
  constexpr std::array<uint8_t, 24> kLevels = {0, 7, 5, 4, 3, 7, 2, 7, 1, 4, 5, 7,
                                               0, 7, 5, 4, 1, 7, 2, 7, 3, 4, 5, 7};
  if (notes.empty()) return 12;
  Histogram<8> levels;
  for (const WindowNote& note : notes) ++levels.counts[kLevels[note.step % kLevels.size()]];
  return (levels.at((notes.size() - 1) / 2) + levels.at(notes.size() / 2)) / 2;
}

}  // namespace

void measure_window(const Window& window, Attributes& attributes) {
  if (window.vocabulary().has(Token::KeySignature))
    attributes[Token::KeySignature] = key(window.notes());
}

void measure_track(const Window& window, const WindowTrack& track, Attributes& attributes) {
  using enum Token;
  const Notes notes = window.notes(track);
  for (const Token type : window.vocabulary().controls(track.is_drum).track) {
    uint32_t& value = attributes[type];
    if (type == MinPolyphony)
      std::tie(value, attributes[MaxPolyphony]) = track_polyphony(window, track);
    if (type == MinNoteDuration)
      std::tie(value, attributes[MaxNoteDuration]) = duration_classes(notes);
    if (type == NoteDensity) value = track_density(window, track);
    if (type == PitchRange) value = pitch_range(notes);
    if (type == SilenceProportion) value = silence(window, track);
    if (type == Nomml) value = nomml(notes);
  }
}

void measure_bar(const Window& window, const WindowTrack& track, size_t bar,
                 Attributes& attributes) {
  using enum Token;
  for (const Token type : window.vocabulary().controls(track.is_drum).bar) {
    if (type == BarDensity) attributes[type] = density(window.notes(track, bar).size());
    if (type == BarMinPolyphony) {
      const uint32_t end = std::max(window.bars()[bar].steps, 1u) - 1;
      std::tie(attributes[type], attributes[BarMaxPolyphony]) =
          polyphony(window, track, bar, 1, end);
    }
  }
}

}  // namespace midi
