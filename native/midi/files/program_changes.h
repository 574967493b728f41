// The programs that a player would choose. For a player, all track chunks share the channels.
#pragma once

#include <algorithm>
#include <span>
#include <tuple>

#include "files/smf_reader.h"

namespace midi {

struct ProgramChange {
  int64_t tick;
  uint16_t channel;  // as in Song::Track
  uint16_t chunk;
  uint8_t program;
};

inline bool precedes(const ProgramChange& a, const ProgramChange& b) {
  return std::tie(a.channel, a.tick, a.chunk) < std::tie(b.channel, b.tick, b.chunk);
}

// The program in force on a channel when a chunk that has set none starts a note there. `changes`
// are sorted by `precedes`.
inline uint8_t program_in_force(std::span<const ProgramChange> changes, uint16_t channel,
                                int64_t tick, uint16_t chunk) {
  const ProgramChange now{tick, channel, UINT16_MAX, 0};
  auto next = std::upper_bound(changes.begin(), changes.end(), now, precedes);
  // The chunk's own changes at this tick come after the note, so they do not count.
  if (next != changes.begin() && next[-1].chunk == chunk) {
    const ProgramChange own{tick, channel, chunk, 0};
    next = std::lower_bound(changes.begin(), next, own, precedes);
  }
  return next != changes.begin() && next[-1].channel == channel ? next[-1].program : 0;
}

// Whether some note starts while another chunk has set its channel to another program. Of changes
// at one tick, that of the note's own chunk counts. `changes` are sorted by `precedes`.
inline bool has_program_from_other_chunk(const Song& song, std::span<const ProgramChange> changes) {
  std::span<const Song::Note> notes_left = song.notes;
  for (const Song::Track& track : song.tracks) {
    const auto notes = notes_left.first(track.note_count);
    notes_left = notes_left.subspan(track.note_count);
    // Only the first note after each change is looked at.
    for (auto note = notes.begin(); note != notes.end();) {
      const ProgramChange now{note->start, track.channel, UINT16_MAX, 0};
      const auto next = std::upper_bound(changes.begin(), changes.end(), now, precedes);
      if (next != changes.begin()) {
        const ProgramChange& last = next[-1];
        const ProgramChange own{last.tick, track.channel, track.chunk, 0};
        if (last.channel == track.channel && last.program != track.program &&
            !std::binary_search(changes.begin(), next, own, precedes)) {
          return true;
        }
      }
      if (next == changes.end() || next->channel != track.channel) break;
      note = std::partition_point(
          note, notes.end(), [&](const Song::Note& other) { return other.start < next->tick; });
    }
  }
  return false;
}

}  // namespace midi
