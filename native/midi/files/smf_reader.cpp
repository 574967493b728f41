#include "files/smf_reader.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "files/open_notes.h"
#include "files/program_changes.h"
#include "piece/errors.h"

namespace midi {
namespace {

constexpr std::string_view kCutShort = "the file or one of its tracks is cut short";
constexpr std::string_view kMissingTracks = "there are fewer tracks than the header says";
constexpr std::string_view kExtraTracks = "tracks beyond the header's count were passed over";
constexpr std::string_view kGarbled = "a track was read only up to bytes that are no event";
constexpr std::string_view kBadEvent = "events with impossible values were passed over";
constexpr std::string_view kOverlaps =
    "overlapping notes of one pitch may be too long, as after a lost note-off";
constexpr std::string_view kProgramElsewhere =
    "notes do not have the instrument that another track chose for their channel";

constexpr int64_t kStillOpen = -1;
// One overlap is common in legato playing. A lost note-off makes every later repeat overlap.
constexpr uint8_t kSuspectOverlaps = 2;

// A variable-length quantity, which has at most four bytes.
inline std::optional<uint32_t> read_quantity(ByteReader& in) {
  uint32_t value = 0;
  for (int size = 0; size < 4; ++size) {
    const uint8_t byte = in.byte();
    value = value << 7 | (byte & 0x7fu);
    if (byte < 0x80) return value;
  }
  return {};
}

// Adds track chunks to a song. Open notes do not carry over from one chunk to the next.
class ChunkReader {
 public:
  // Until a chunk sets a channel's program, its notes take the one that `shared` has in force.
  ChunkReader(Song& song, Warnings& warnings, std::span<const ProgramChange> shared)
      : song_(song), warnings_(warnings), shared_(shared) {}

  void read(Bytes chunk) {
    tick_ = 0;
    port_ = 0;
    programs_ = {};
    notes_before_program_.fill(SIZE_MAX);
    notes_.clear();
    open_.clear();
    const size_t first_change = changes_.size();
    if (const auto flaw = read_events(ByteReader(chunk))) warnings_.insert(*flaw);
    if (!shared_.empty()) take_shared_programs();
    if (open_.any()) {
      warnings_.insert(kUnclosedNotes);
      std::erase_if(notes_, [](const Song::Note& note) { return note.end == kStillOpen; });
      // Here a note-off is known to be lost, so one overlap is enough.
      if (std::exchange(overlaps_, {}) != decltype(overlaps_){}) warnings_.insert(kOverlaps);
    }
    for (ProgramChange& change : std::span(changes_).subspan(first_change)) {
      change.channel = on_port(change.channel);
    }
    split_into_tracks();
    ++chunk_;
  }

  // Call this once, after the last chunk.
  std::vector<ProgramChange> take_sorted_changes() {
    std::stable_sort(changes_.begin(), changes_.end(), precedes);
    return std::move(changes_);
  }

 private:
  // Returns the flaw that ended the reading early, if one did.
  std::optional<std::string_view> read_events(ByteReader in) {
    uint8_t running_status = 0;
    while (in.left() > 0) {
      const auto wait = read_quantity(in);
      if (!wait) return kGarbled;
      if (in.left() == 0) return kCutShort;
      tick_ += *wait;
      const uint8_t status = in.peek() < 0x80 ? running_status : in.byte();
      if (status == 0) return kGarbled;

      if (status < 0xf0) {
        running_status = status;
        const uint8_t first = in.byte();
        const uint8_t second = (status & 0xe0) == 0xc0 ? 0 : in.byte();
        if (!in.overran()) on_channel_message(status, first, second);
      } else if (status == 0xff || status == 0xf0 || status == 0xf7) {
        const uint8_t meta_type = status == 0xff ? in.byte() : 0;
        if (meta_type == 0x2f) break;  // end of track
        const auto size = read_quantity(in);
        if (!size) return kGarbled;
        const Bytes data = in.take(*size);
        if (meta_type == 0x58 && !in.overran()) on_meter(data);
        if (meta_type == 0x21 && data.size() == 1) port_ = data[0];
      } else {  // a message meant for a cable: song position, clock and the like
        in.take(status == 0xf2 ? 2 : status == 0xf1 || status == 0xf3 ? 1 : 0);
      }
      if (in.overran()) return kCutShort;
    }
    return {};
  }

  void on_channel_message(uint8_t status, uint8_t first, uint8_t second) {
    const unsigned kind = status & 0xf0u;
    const unsigned channel = status & 0x0fu;
    if ((first | second) > 127) {
      warnings_.insert(kBadEvent);
    } else if (kind == 0x90 && second > 0) {
      if (song_.notes.size() + notes_.size() == kMaxNotes) throw Unreadable("too many notes");
      const auto voice = static_cast<uint16_t>(channel * 128 + programs_[channel]);
      notes_.push_back({tick_, kStillOpen, first, second, voice});
      open_.open(channel * 128 + first);
    } else if (kind == 0x80 || kind == 0x90) {
      on_note_end(channel * 128 + first);
    } else if (kind == 0xc0) {
      programs_[channel] = first;
      notes_before_program_[channel] = std::min(notes_before_program_[channel], notes_.size());
      if (changes_.size() == kMaxNotes) throw Unreadable("too many program changes");
      changes_.push_back({tick_, static_cast<uint16_t>(channel), chunk_, first});
    }
  }

  void on_note_end(size_t key) {
    const auto closed = open_.close(key);
    if (!closed) return;
    notes_[*closed].end = tick_;
    const auto next = open_.oldest(key);
    if (!next || notes_[*next].start == tick_) {
      overlaps_[key] = 0;
    } else if (notes_[*next].start > notes_[*closed].start && key / 128 != kDrumChannel) {
      // The end could as well be the next note's. Drums have no duration token, so they pass.
      if (++overlaps_[key] == kSuspectOverlaps) warnings_.insert(kOverlaps);
    }
  }

  void take_shared_programs() {
    for (size_t number = 0; number < notes_.size(); ++number) {
      Song::Note& note = notes_[number];
      const unsigned channel = note.voice / 128u;
      if (number >= notes_before_program_[channel]) continue;
      const uint8_t program = program_in_force(shared_, on_port(channel), note.start, chunk_);
      note.voice = static_cast<uint16_t>(channel * 128 + program);
    }
  }

  uint16_t on_port(unsigned channel) const { return static_cast<uint16_t>(port_ * 16u + channel); }

  void on_meter(Bytes data) {
    if (data.size() >= 2 && data[1] < 8) {
      const Meter meter{data[0], static_cast<uint8_t>(1 << data[1])};
      if (meter.length(song_.ticks_per_quarter) > 0) return song_.meters.push_back({tick_, meter});
    }
    warnings_.insert(kBadEvent);
  }

  // A counting sort by voice, which keeps file order.
  void split_into_tracks() {
    voices_.clear();
    for (const Song::Note& note : notes_) {
      if (places_[note.voice]++ == 0) voices_.push_back(note.voice);
    }
    std::sort(voices_.begin(), voices_.end());
    auto place = static_cast<uint32_t>(song_.notes.size());
    for (const uint16_t voice : voices_) {
      const uint32_t count = places_[voice];
      song_.tracks.push_back({static_cast<uint8_t>(voice % 128), voice / 128 == kDrumChannel, count,
                              on_port(voice / 128u), chunk_});
      places_[voice] = place;
      place += count;
    }
    if (voices_.size() == 1) {
      song_.notes.insert(song_.notes.end(), notes_.begin(), notes_.end());
    } else {
      song_.notes.resize(place);
      for (const Song::Note& note : notes_) song_.notes[places_[note.voice]++] = note;
    }
    for (const uint16_t voice : voices_) places_[voice] = 0;
  }

  Song& song_;
  Warnings& warnings_;
  std::span<const ProgramChange> shared_;
  uint16_t chunk_ = 0;
  int64_t tick_ = 0;
  uint8_t port_ = 0;
  std::array<uint8_t, 16> programs_{};
  std::array<size_t, 16> notes_before_program_{};  // by channel, a count of the chunk's notes
  std::vector<ProgramChange> changes_;  // of all chunks
  std::vector<Song::Note> notes_;
  OpenNotes open_{16 * 128};
  std::array<uint8_t, 16 * 128> overlaps_{};  // in a row, by key; all zero between chunks
  std::vector<uint16_t> voices_;
  std::array<uint32_t, 16 * 128> places_{};  // all zero between chunks
};

// The MIDI file inside a RIFF wrapper, or else the bytes as they are.
Bytes unwrap_riff(Bytes file) {
  ByteReader in(file);
  if (in.tag() != "RIFF") return file;
  in.take(4);
  if (in.tag() != "RMID") return file;
  while (in.left() > 0) {
    const std::string_view tag = in.tag();
    const Bytes body = in.take(in.little_endian(4));
    if (tag == "data") return body;
    in.take(body.size() % 2);
  }
  return file;
}

// Gives the song, and the program changes of all its chunks in sorted order.
std::pair<Song, std::vector<ProgramChange>> read_chunks(Bytes file, Warnings& warnings,
                                                        std::span<const ProgramChange> shared) {
  if (file.empty()) throw Unreadable("empty file");
  ByteReader in(unwrap_riff(file));
  if (in.tag() != "MThd") throw Unreadable("not MIDI");
  ByteReader header(in.take(in.big_endian(4)));
  const uint32_t type = header.big_endian(2);
  uint32_t tracks_left = header.big_endian(2);
  const uint32_t division = header.big_endian(2);
  if (in.overran() || header.overran() || type > 2 || division == 0) {
    throw Unreadable("damaged header");
  }
  if (type == 2) throw Unreadable("type 2 (independent sequences)");
  if (division & 0x8000) throw Unreadable("SMPTE division (no bars)");

  Song song;
  song.ticks_per_quarter = division;
  song.notes.reserve(std::min(in.left() / 6, kMaxNotes));  // a note takes six bytes or more
  ChunkReader chunks(song, warnings, shared);
  while (tracks_left > 0 && in.left() >= 8) {
    const std::string_view tag = in.tag();
    const Bytes body = in.take(in.big_endian(4));
    if (tag != "MTrk") continue;
    if (in.overran()) warnings.insert(kCutShort);
    chunks.read(body);
    --tracks_left;
  }
  if (tracks_left > 0) warnings.insert(kMissingTracks);
  if (tracks_left == 0 && in.tag() == "MTrk") warnings.insert(kExtraTracks);
  return {std::move(song), chunks.take_sorted_changes()};
}

}  // namespace

Song read_song(Bytes file, Warnings& warnings, Programs programs) {
  auto [song, changes] = read_chunks(file, warnings, {});
  if (!has_program_from_other_chunk(song, changes)) return std::move(song);
  // A later chunk can choose an earlier one's program, so these few files take a second pass.
  if (programs == Programs::shared) song = read_chunks(file, warnings, changes).first;
  if (has_program_from_other_chunk(song, changes)) warnings.insert(kProgramElsewhere);
  return std::move(song);
}

}  // namespace midi
