#include "tokens/encoder.h"

#include <algorithm>
#include <bit>
#include <string>

#include "piece/errors.h"
#include "tokens/attributes.h"

namespace midi {
namespace {

// Tokens go either to a Counter or to a Writer, so lengths and ids cannot disagree.
struct Counter {
  size_t count = 0;
  void put(Token, uint32_t = 0) { ++count; }
  void put_if(bool wanted, Token, uint32_t) { count += wanted; }
};

struct Writer {
  const Vocabulary& vocabulary;
  TokenId* next;
  void put(Token type, uint32_t value = 0) { *next++ = vocabulary.id(type, value); }
  // Whether a note needs a token is hard to predict, so write it anyway and then step back.
  void put_if(bool wanted, Token type, uint32_t value) {
    *next = vocabulary.id(type, value);
    next += wanted;
  }
};

void put_header(auto& out, const Vocabulary& vocabulary, const Switches& switches, bool has_infill,
                uint32_t num_bars_value) {
  out.put(Token::PieceStart, has_infill);
  if (vocabulary.has(Token::UseVelocity)) out.put(Token::UseVelocity, switches.velocity);
  if (vocabulary.has(Token::UseMicrotiming)) out.put(Token::UseMicrotiming, switches.microtiming);
  if (switches.genre) out.put(Token::Genre, *switches.genre);
  out.put(Token::NumBars, num_bars_value);
}

void put_notes(auto& out, const Window& window, const WindowTrack& track, size_t bar,
               const Switches& switches) {
  const bool has_velocity = switches.velocity;
  const bool has_delta = switches.microtiming && window.vocabulary().has(Token::Delta);
  const bool has_duration = !track.is_drum;
  int step = 0;
  int level = -1;
  for (const WindowNote note : window.notes(track, bar)) {
    out.put_if(note.step != step, Token::TimeAbsolutePos, note.step);
    out.put_if(has_velocity & (note.level != level), Token::VelocityLevel, note.level);
    if (has_delta) out.put_if(note.delta > 0, Token::Delta, note.delta);
    out.put(Token::NoteOnset, note.pitch);
    if (has_duration) out.put(Token::NoteDuration, note.duration - 1);
    step = note.step;
    level = note.level;
  }
}

void put_track(Writer& out, const Window& window, const WindowTrack& track,
               const Switches& switches, Attributes& attributes) {
  const Controls& controls = window.vocabulary().controls(track.is_drum);
  out.put(Token::Track, track.is_drum);
  out.put(Token::Instrument, instrument_value(track.instrument));
  measure_track(window, track, attributes);
  for (const Token type : controls.track) out.put(type, attributes[type]);
  for (size_t bar = 0; bar < window.bars().size(); ++bar) {
    out.put(Token::Bar);
    measure_bar(window, track, bar, attributes);
    for (const Token type : controls.bar) out.put(type, attributes[type]);
    out.put(Token::TimeSig, window.bars()[bar].meter_value);
    if (track.fills_in(bar)) {
      out.put(Token::FillInPlaceholder);
    } else {
      put_notes(out, window, track, bar, switches);
    }
    out.put(Token::BarEnd);
  }
  out.put(Token::TrackEnd);
}

// The tokens of a track that are not notes.
size_t frame_length(const Window& window, const WindowTrack& track) {
  const Controls& controls = window.vocabulary().controls(track.is_drum);
  return 3 + controls.track.size() + window.bars().size() * (3 + controls.bar.size()) +
         kInfillTokens * static_cast<size_t>(std::popcount(track.infill));
}

void expect_below(int64_t value, size_t count, const char* name, const char* things) {
  if (value >= 0 && static_cast<size_t>(value) < count) return;
  throw BadRequest(std::string(name) + " " + std::to_string(value) + " is out of range: " + things +
                   " " + std::to_string(count) + ", counted from 0.");
}

}  // namespace

size_t header_length(const Vocabulary& vocabulary, const Switches& switches) {
  Counter counter;
  put_header(counter, vocabulary, switches, false, 0);
  return counter.count;
}

size_t track_length(const Window& window, const WindowTrack& track, const Switches& switches) {
  Counter counter{frame_length(window, track)};
  for (size_t bar = 0; bar < window.bars().size(); ++bar)
    put_notes(counter, window, track, bar, switches);
  return counter.count;
}

void encode(const Window& window, const Switches& switches, std::vector<TokenId>& ids) {
  constexpr size_t kMostTokensPerNote = 5;
  const Vocabulary& vocabulary = window.vocabulary();
  const size_t bars = window.bars().size();
  size_t room = header_length(vocabulary, switches) + kMostTokensPerNote * window.notes().size();
  bool has_infill = false;
  for (const WindowTrack& track : window.tracks()) {
    room += frame_length(window, track);
    has_infill |= track.infill != 0;
  }
  ids.resize(ids.size() + room);
  Writer out{vocabulary, ids.data() + ids.size() - room};

  put_header(out, vocabulary, switches, has_infill,
             vocabulary.window_length_value(static_cast<int64_t>(bars)));
  Attributes attributes;
  measure_window(window, attributes);
  for (const WindowTrack& track : window.tracks())
    put_track(out, window, track, switches, attributes);
  for (const WindowTrack& track : window.tracks()) {
    for (size_t bar = 0; bar < bars; ++bar) {
      if (!track.fills_in(bar)) continue;
      out.put(Token::FillInStart);
      put_notes(out, window, track, bar, switches);
      out.put(Token::FillInEnd);
    }
  }
  ids.resize(static_cast<size_t>(out.next - ids.data()));
}

std::vector<TokenId> encode(const PieceView& piece, const Selection& selection,
                            const Vocabulary& vocabulary, Quantize quantize,
                            const Switches& switches) {
  if (switches.genre && !vocabulary.has(Token::Genre)) {
    throw BadRequest("This encoder has no genre tokens. Use prism or expressive.");
  }
  if (!(switches.velocity && switches.microtiming) && !vocabulary.has(Token::UseVelocity)) {
    throw BadRequest("Only the expressive encoder can switch off velocity or microtiming.");
  }
  const size_t bars = kWindowLengths[vocabulary.window_length_value(selection.num_bars)];
  expect_below(selection.start_bar, piece.bar_count(), "start_bar", "the piece's bars number");
  const auto start = static_cast<size_t>(selection.start_bar);
  if (start > 0 && start + bars > piece.bar_count()) {
    throw BadRequest("The window runs past the piece's " + std::to_string(piece.bar_count()) +
                     " bars. Lower start_bar or num_bars.");
  }
  Window window(vocabulary, quantize);
  if (!window.reset(piece, start, bars)) {
    size_t bar = start;
    while (meter_value(meter_of(piece, bar))) ++bar;
    throw BadRequest("Bar " + std::to_string(bar) + " is in " +
                     std::to_string(piece.numerator[bar]) + "/" +
                     std::to_string(piece.denominator[bar]) +
                     ", a meter that has no token. Choose a window without it.");
  }
  for (const int64_t track : selection.tracks) {
    expect_below(track, piece.track_count(), "Track", "the piece's tracks with notes number");
    if (!window.add_track(static_cast<size_t>(track), 0, kMaxNotes)) {
      throw BadRequest("The window has too many notes. Choose fewer tracks.");
    }
  }
  for (const auto& [track, bar] : selection.infill) {
    expect_below(track, selection.tracks.size(), "Infill track", "the window's tracks number");
    expect_below(bar, bars, "Infill bar", "the window's bars number");
    window.fill_in(static_cast<size_t>(track), static_cast<size_t>(bar));
  }
  std::vector<TokenId> ids;
  encode(window, switches, ids);
  return ids;
}

}  // namespace midi
