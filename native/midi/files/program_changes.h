// Whether a player, for which all track chunks share the channels, would choose other programs.
#pragma once

#include <algorithm>
#include <span>
#include <tuple>
#include <vector>

#include "files/smf_reader.h"

namespace midi {

struct ProgramChange {
  int64_t tick;
  uint16_t channel;  // as in Song::Track
  uint16_t chunk;
  uint8_t program;
};

// Whether some note starts while another chunk has set its channel to another program. Of changes
// at one tick, that of the note's own chunk counts. `changes` come in file order.
inline bool has_program_from_other_chunk(const Song& song, std::vector<ProgramChange> changes) {
  const auto precedes = [](const ProgramChange& a, const ProgramChange& b) {
    return std::tie(a.channel, a.tick, a.chunk) < std::tie(b.channel, b.tick, b.chunk);
  };
  std::stable_sort(changes.begin(), changes.end(), precedes);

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
