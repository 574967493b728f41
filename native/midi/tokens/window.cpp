#include "tokens/window.h"

#include <algorithm>

#include "piece/errors.h"
#include "piece/numbers.h"
#include "piece/sorting.h"

namespace midi {

bool Window::reset(const PieceView& piece, size_t start_bar, size_t bar_count,
                   double velocity_factor) {
  piece_ = piece;
  start_bar_ = start_bar;
  bar_count_ = bar_count;
  velocity_factor_ = velocity_factor;
  tracks_.clear();
  note_count_ = 0;
  for (size_t bar = 0; bar < bar_count; ++bar) {
    const size_t stored = std::min(start_bar + bar, piece.bar_count() - 1);
    const auto value = meter_value(meter_of(piece, stored));
    if (!value) return false;
    bars_[bar] = {*value, piece.steps[stored]};
    expect_intact(bars_[bar].steps <= kMaxBarSteps, "a bar is longer than its meter");
  }
  return true;
}

void Window::prefetch_track(size_t index) const {
  const size_t note = piece_.cells[index * piece_.bar_count() + start_bar_];
  if (note >= piece_.note_count()) return;
  __builtin_prefetch(&piece_.onset[note]);
  __builtin_prefetch(&piece_.duration[note]);
  // A track's four-byte columns mostly reach into a second cache line.
  const size_t later = std::min(note + 16, piece_.note_count() - 1);
  __builtin_prefetch(&piece_.onset[later]);
  __builtin_prefetch(&piece_.duration[later]);
  __builtin_prefetch(&piece_.pitch[note]);
  __builtin_prefetch(&piece_.velocity[note]);
  if (vocabulary_.has(Token::Delta)) __builtin_prefetch(&piece_.residual[note]);
}

bool Window::add_track(size_t index, uint16_t infill, size_t max_notes) {
  WindowTrack track{.index = static_cast<uint32_t>(index),
                    .instrument = piece_.instrument[index],
                    .is_drum = piece_.is_drum[index] != 0,
                    .infill = infill,
                    .first_notes = {static_cast<uint32_t>(note_count_)}};
  expect_intact(track.instrument < 128 && piece_.is_drum[index] < 2, "a track is out of range");

  for (size_t bar = 0; bar < bar_count_; ++bar) {
    const size_t first = note_count_;
    const NoteRange early = early_notes(index, start_bar_ + bar);
    const NoteRange own = stored_notes(index, start_bar_ + bar);
    if (first + early.size() + own.size() > max_notes) {
      note_count_ = track.first_notes[0];
      return false;
    }
    if (early.size() > 0) append(early);
    append(own);
    if (quantize_ == Quantize::Nearest) move_over_bar_lines(bar, first, early.size());
    sort_nearly_sorted(std::span(notes_.data() + first, note_count_ - first),
                       [](const WindowNote& note) { return note.step << 8 | note.pitch; });
    track.first_notes[bar + 1] = static_cast<uint32_t>(note_count_);
  }
  tracks_.push_back(track);
  return true;
}

void Window::drop_last_track() {
  note_count_ = tracks_.back().first_notes[0];
  tracks_.pop_back();
}

Window::NoteRange Window::stored_notes(size_t track, size_t bar) const {
  if (bar >= piece_.bar_count()) return {};
  const size_t cell = track * piece_.bar_count() + bar;
  const NoteRange range{piece_.cells[cell], piece_.cells[cell + 1]};
  expect_intact(range.first <= range.end && range.end <= piece_.note_count(),
                "a cell lies outside the notes");
  return range;
}

// The notes in the last step of the bar before, some of which may round into this one.
Window::NoteRange Window::early_notes(size_t track, size_t bar) const {
  if (quantize_ == Quantize::Floor || bar == 0 || bar >= piece_.bar_count()) return {};
  const NoteRange previous = stored_notes(track, bar - 1);
  const uint32_t steps = piece_.steps[bar - 1];
  if (steps > kMaxBarSteps) return {};
  const auto onsets = piece_.onset.subspan(previous.first, previous.size());
  const auto in_last_step = std::partition_point(onsets.begin(), onsets.end(), [&](uint32_t onset) {
    return onset / kUnitsPerStep + 1 < steps;
  });
  return {previous.first + static_cast<size_t>(in_last_step - onsets.begin()), previous.end};
}

void Window::append(NoteRange range) {
  if (notes_.size() < note_count_ + range.size()) notes_.resize(2 * (note_count_ + range.size()));
  const uint32_t rounding = quantize_ == Quantize::Nearest ? kUnitsPerStep / 2 : 0;
  const uint32_t levels = vocabulary_.size_of(Token::VelocityLevel);
  const bool has_microtiming = vocabulary_.has(Token::Delta);
  // Local copies, as the compiler must assume that writing a byte could change any member.
  const double factor = velocity_factor_;
  const auto onsets = piece_.onset;
  const auto residuals = piece_.residual;
  const auto durations = piece_.duration;
  const auto pitches = piece_.pitch;
  const auto velocities = piece_.velocity;
  WindowNote* out = notes_.data() + note_count_;

  for (size_t note = range.first; note < range.end; ++note) {
    const uint32_t onset = onsets[note];
    const uint8_t pitch = pitches[note];
    const uint32_t velocity = velocities[note];
    expect_intact(onset <= (kMaxBarSteps + 1) * kUnitsPerStep && pitch < 128 && velocity - 1 < 127,
                  "a note is out of range");
    int64_t step = (onset + rounding) / kUnitsPerStep;
    int64_t delta = 0;
    if (has_microtiming) {
      constexpr double kStepsPerUnit = double{kStepsPerQuarter} / kUnitsPerQuarter;
      const double exact = (onset + residuals[note] / double{kResidualsPerUnit}) * kStepsPerUnit;
      if (rounding == 0) step = std::max<int64_t>(0, static_cast<int64_t>(exact));
      delta = std::max<int64_t>(0, round_even((exact - static_cast<double>(step)) * 12));
    }
    const auto steps =
        static_cast<uint32_t>((uint64_t{durations[note]} + rounding) / kUnitsPerStep);
    const auto scaled = std::clamp(static_cast<uint32_t>(velocity * factor + 0.5), 1u, 127u);
    *out++ = {.duration = std::max(steps, 1u),
              .step = static_cast<uint8_t>(step),
              .pitch = pitch,
              .level = static_cast<uint8_t>(velocity_level(scaled, levels)),
              .delta = static_cast<uint8_t>(delta)};
  }
  note_count_ += range.size();
}

// Of the notes from `first` on, the early ones stay only if they rounded up to this bar's start,
// and its own only if they did not round up to the next one's.
void Window::move_over_bar_lines(size_t bar, size_t first, size_t early_count) {
  const size_t stored = start_bar_ + bar;
  const uint32_t steps = bars_[bar].steps;
  size_t kept = first;
  for (size_t index = first; index < note_count_; ++index) {
    WindowNote note = notes_[index];
    if (index < first + early_count) {
      if (note.step < piece_.steps[stored - 1]) continue;
      note.step = 0;
    } else if (note.step >= steps) {
      if (stored + 1 < piece_.bar_count()) continue;
      note.step = static_cast<uint8_t>(std::max(steps, 1u) - 1);  // there is no next bar
    }
    notes_[kept++] = note;
  }
  note_count_ = kept;
}

std::pair<int, int> Window::room_to_transpose() const {
  int lowest = 127;
  int highest = 0;
  for (const WindowTrack& track : tracks_) {
    if (track.is_drum) continue;
    for (const WindowNote& note : notes(track)) {
      lowest = std::min<int>(lowest, note.pitch);
      highest = std::max<int>(highest, note.pitch);
    }
  }
  if (lowest > highest) return {0, 0};  // nothing would move
  return {-lowest, 127 - highest};
}

void Window::transpose(int semitones) {
  for (const WindowTrack& track : tracks_) {
    if (track.is_drum) continue;
    for (WindowNote& note : std::span(notes_).subspan(track.first_notes[0], notes(track).size())) {
      note.pitch = static_cast<uint8_t>(note.pitch + semitones);
    }
  }
}

}  // namespace midi
