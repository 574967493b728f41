// Standard MIDI files: from bytes to notes and meters, timed in the file's own ticks.
#pragma once

#include <vector>

#include "files/byte_reader.h"
#include "piece/errors.h"
#include "piece/meter.h"

namespace midi {

inline constexpr uint8_t kDrumChannel = 9;

struct Song {
  struct Note {
    int64_t start;
    int64_t end;
    uint8_t pitch;
    uint8_t velocity;
    uint16_t voice;  // channel * 128 + the program at its start
  };
  // The notes of one voice of one track chunk.
  struct Track {
    uint8_t program;
    bool is_drum;
    size_t note_count;
    uint16_t channel;  // its chunk's port * 16 + its channel
    uint16_t chunk;
  };
  struct MeterChange {
    int64_t tick;
    Meter meter;
  };

  uint32_t ticks_per_quarter = 0;
  std::vector<Note> notes;  // by track, then in file order
  std::vector<Track> tracks;
  std::vector<MeterChange> meters;  // in file order; each has bars of at least one tick
};

// Which program a note has if its chunk has set none for its channel.
enum class Programs {
  shared,     // the one that any chunk has set, as on a synthesiser
  per_chunk,  // piano, as in midigpt
};

// Keeps whatever a flawed file still says clearly. Throws Unreadable if that is nothing.
Song read_song(Bytes file, Warnings& warnings, Programs programs);

}  // namespace midi
