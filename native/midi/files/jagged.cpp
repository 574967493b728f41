#include "files/jagged.h"

#include <algorithm>
#include <bit>

#include "files/open_notes.h"
#include "files/protobuf.h"
#include "piece/builder.h"
#include "piece/numbers.h"
#include "piece/sorting.h"

namespace midi {
namespace {

using protobuf::Field;
using protobuf::for_each_field;

// Field numbers, by message.
enum { kItemStart = 1, kItemEnd = 2, kItemSize = 3 };
enum { kPieceTracks = 1, kPieceEvents = 2, kPieceResolution = 3 };
enum { kTrackBars = 1, kTrackInstrument = 3, kTrackType = 5 };
enum { kBarEvents = 1, kBarNumerator = 8, kBarDenominator = 9 };
enum { kEventTime = 1, kEventVelocity = 2, kEventPitch = 3, kEventDelta = 12 };

constexpr int32_t kDrumTrack = 11;
constexpr int32_t kAuxiliaryDrumTrack = 8;
constexpr int64_t kResidualsPerDelta = kUnitsPerQuarter * kResidualsPerUnit / 1920;
constexpr size_t kMaxEvents = 2 * kMaxNotes;

// The start of a note, or with no velocity its end.
struct Event {
  int32_t time = 0;
  int32_t delta = 0;
  uint8_t velocity = 0;
  uint8_t pitch = 0;
};

uint8_t read_up_to(uint8_t highest, const Field& field) {
  if (field.as_uint64() > highest) throw Unreadable("a value is out of range");
  return static_cast<uint8_t>(field.varint);
}

Event read_event(Bytes message) {
  Event event;
  for_each_field(message, [&](const Field& field) {
    if (field.number == kEventTime) event.time = field.as_int32();
    if (field.number == kEventVelocity) event.velocity = read_up_to(127, field);
    if (field.number == kEventPitch) event.pitch = read_up_to(127, field);
    if (field.number == kEventDelta) event.delta = field.as_int32();
  });
  if (event.time < 0) throw Unreadable("a value is out of range");
  return event;
}

class RecordReader {
 public:
  explicit RecordReader(Warnings& warnings) : warnings_(warnings) {}

  Piece read(Bytes record) && {
    for_each_field(record, [&](const Field& field) {
      if (field.number == kPieceResolution) resolution_ = field.as_int32();
      if (field.number == kPieceEvents) events_.push_back(read_event(field.as_message()));
      if (events_.size() > kMaxEvents) throw Unreadable("too many notes");
    });
    if (resolution_ <= 0) throw Unreadable("no resolution");
    for_each_field(record, [&](const Field& field) {
      if (field.number == kPieceTracks) read_track(field.as_message());
    });
    return std::move(builder_).finish();
  }

 private:
  void read_track(Bytes message) {
    uint8_t instrument = 0;
    int32_t type = 0;
    size_t bars = 0;
    notes_.clear();
    open_.clear();
    for_each_field(message, [&](const Field& field) {
      if (field.number == kTrackBars) read_bar(field.as_message(), bars++);
      if (field.number == kTrackInstrument) instrument = read_up_to(127, field);
      if (field.number == kTrackType) type = field.as_int32();
    });
    if (bars + 1 != bar_starts_.size()) throw Unreadable("tracks differ in length");
    has_bars_ = true;

    if (open_.any()) warnings_.insert(kUnclosedNotes);
    std::erase_if(notes_, [](const PlacedNote& note) { return note.duration == 0; });
    const auto is_past_bar = [&](const PlacedNote& note) {
      return bar_starts_[note.bar] + note.onset >= bar_starts_[note.bar + 1u];
    };
    if (std::erase_if(notes_, is_past_bar) > 0) warnings_.insert(kNotesPastBar);
    builder_.add_track(instrument, type == kDrumTrack || type == kAuxiliaryDrumTrack, notes_);
  }

  void read_bar(Bytes message, size_t bar) {
    Meter meter{0, 0};
    bar_events_.clear();
    for_each_field(message, [&](const Field& field) {
      if (field.number == kBarNumerator) meter.numerator = read_up_to(255, field);
      if (field.number == kBarDenominator) meter.denominator = read_up_to(128, field);
      if (field.number != kBarEvents) return;
      field.for_each_varint([&](uint64_t index) {
        if (index >= events_.size()) throw Unreadable("a bar lists an event that is not there");
        if (++events_listed_ > kMaxEvents) throw Unreadable("too many notes");
        bar_events_.push_back(events_[index]);
      });
    });
    if (!has_bars_) add_bar(meter);
    if (bar + 1 >= bar_starts_.size()) throw Unreadable("tracks differ in length");

    sort_nearly_sorted(std::span(bar_events_), [](const Event& event) {
      return int64_t{event.time} * 2 + (event.velocity > 0);
    });
    for (const Event& event : bar_events_) pair_event(event, bar);
  }

  // The stored beat length is truncated, so the meter alone gives a bar's length.
  void add_bar(Meter meter) {
    if (meter.numerator == 0 || !std::has_single_bit(meter.denominator)) {
      throw Unreadable("a bar has no valid meter");
    }
    const uint32_t units = meter.length(kUnitsPerQuarter);
    builder_.add_bar(meter, static_cast<uint32_t>(round_even(units / double{kUnitsPerStep})));
    bar_starts_.push_back(bar_starts_.back() + units);
  }

  void pair_event(const Event& event, size_t bar) {
    const int64_t exact = int64_t{event.time} * kUnitsPerQuarter * kResidualsPerUnit / resolution_;
    const int64_t units = (exact + kResidualsPerUnit / 2) / kResidualsPerUnit;
    if (event.velocity > 0) {
      const int64_t residual = exact - units * kResidualsPerUnit + event.delta * kResidualsPerDelta;
      open_.open(event.pitch);
      notes_.push_back(
          {.onset = static_cast<uint32_t>(std::min<int64_t>(units, UINT32_MAX)),
           .duration = 0,  // until its end comes
           .bar = static_cast<uint16_t>(bar),
           .residual = static_cast<int16_t>(std::clamp<int64_t>(residual, INT16_MIN, INT16_MAX)),
           .pitch = event.pitch,
           .velocity = event.velocity});
    } else if (const auto number = open_.close(event.pitch)) {
      PlacedNote& note = notes_[*number];
      const int64_t duration = bar_starts_[bar] + units - bar_starts_[note.bar] - note.onset;
      note.duration = static_cast<uint32_t>(std::clamp<int64_t>(duration, 1, UINT32_MAX));
    }
  }

  Warnings& warnings_;
  PieceBuilder builder_;
  int32_t resolution_ = 0;
  std::vector<Event> events_;
  size_t events_listed_ = 0;
  bool has_bars_ = false;                  // the first track gives them
  std::vector<int64_t> bar_starts_ = {0};  // in units, with the end of the last bar
  std::vector<Event> bar_events_;
  std::vector<PlacedNote> notes_;
  OpenNotes open_{128};
};

}  // namespace

std::vector<JaggedItem> read_jagged_header(Bytes header) {
  std::vector<JaggedItem> items;
  for_each_field(header, [&](const Field& split) {
    if (split.number > 3) return;
    JaggedItem item{.split = split.number - 1, .start = 0, .end = 0, .size = 0};
    for_each_field(split.as_message(), [&](const Field& field) {
      if (field.number == kItemStart) item.start = field.as_uint64();
      if (field.number == kItemEnd) item.end = field.as_uint64();
      if (field.number == kItemSize) item.size = field.as_uint64();
    });
    items.push_back(item);
  });
  return items;
}

Piece read_jagged_record(Bytes record, Warnings& warnings) {
  return RecordReader(warnings).read(record);
}

}  // namespace midi
