#include "files/smf_writer.h"

#include <algorithm>
#include <bit>
#include <initializer_list>

#include "files/smf_reader.h"
#include "piece/errors.h"
#include "piece/numbers.h"

namespace midi {
namespace {

// Fine enough for both units and the expressive encoder's twelfths of a step.
constexpr uint32_t kTicksPerUnit = 3;
constexpr uint32_t kTicksPerQuarter = kTicksPerUnit * kUnitsPerQuarter;

void put_big_endian(std::string& out, size_t value, int size) {
  while (size-- > 0) out += static_cast<char>(value >> (8 * size));
}

class ChunkWriter {
 public:
  // Events must come in time order.
  void put(int64_t tick, std::initializer_list<unsigned> event) {
    constexpr int64_t kLongestWait = (1 << 28) - 1;
    while (tick - tick_ > kLongestWait) put(tick_ + kLongestWait, {0xff, 0x01, 0});  // empty text
    const int64_t wait = tick - tick_;
    for (int shift = 21; shift > 0; shift -= 7) {
      if (wait >> shift) body_ += static_cast<char>(0x80 | (wait >> shift));
    }
    body_ += static_cast<char>(wait & 0x7f);
    for (const unsigned byte : event) body_ += static_cast<char>(byte);
    tick_ = tick;
  }

  void finish(std::string& file) {
    put(tick_, {0xff, 0x2f, 0});
    file += "MTrk";
    put_big_endian(file, body_.size(), 4);
    file += body_;
  }

 private:
  std::string body_;
  int64_t tick_ = 0;
};

// Writes the chunk of tempo and meters, and returns the tick at which each bar starts.
std::vector<int64_t> write_meters(const Piece& piece, std::string& file) {
  ChunkWriter chunk;
  chunk.put(0, {0xff, 0x51, 3, 0x07, 0xa1, 0x20});
  std::vector<int64_t> bar_starts = {0};
  for (size_t bar = 0; bar < piece.bar_count(); ++bar) {
    const Meter meter = meter_of(piece, bar);
    // Restating the last bar's meter keeps the silent bars at the end.
    if (bar == 0 || bar + 1 == piece.bar_count() || meter != meter_of(piece, bar - 1)) {
      const auto power = static_cast<unsigned>(std::countr_zero(meter.denominator));
      chunk.put(bar_starts[bar], {0xff, 0x58, 4, meter.numerator, power, 24, 8});
    }
    bar_starts.push_back(bar_starts[bar] + meter.length(kTicksPerQuarter));
  }
  chunk.finish(file);
  return bar_starts;
}

void write_notes(const Piece& piece, size_t track, const std::vector<int64_t>& bar_starts,
                 unsigned channel, ChunkWriter& chunk) {
  struct Switch {
    int64_t tick;
    uint8_t velocity;  // 0 sorts first, so a repeated pitch ends before it starts again
    uint8_t pitch;
  };
  std::vector<Switch> switches;
  const uint32_t* cells = &piece.cells[track * piece.bar_count()];
  for (size_t bar = 0; bar < piece.bar_count(); ++bar) {
    for (size_t note = cells[bar]; note < cells[bar + 1]; ++note) {
      const double onset = piece.onset[note] + piece.residual[note] / double{kResidualsPerUnit};
      const int64_t start =
          std::max<int64_t>(0, bar_starts[bar] + round_away(onset * kTicksPerUnit));
      const int64_t end = start + int64_t{piece.duration[note]} * kTicksPerUnit;
      switches.push_back({start, piece.velocity[note], piece.pitch[note]});
      switches.push_back({end, 0, piece.pitch[note]});
    }
  }
  std::stable_sort(switches.begin(), switches.end(), [](const Switch& a, const Switch& b) {
    return std::pair(a.tick, a.velocity > 0) < std::pair(b.tick, b.velocity > 0);
  });
  for (const auto [tick, velocity, pitch] : switches) {
    chunk.put(tick, {(velocity > 0 ? 0x90u : 0x80u) | channel, pitch, velocity});
  }
}

}  // namespace

std::string write_midi(const Piece& piece) {
  if (piece.track_count() >= UINT16_MAX)
    throw BadRequest("A MIDI file holds at most 65,534 tracks.");
  std::string file = "MThd";
  put_big_endian(file, 6, 4);
  put_big_endian(file, 1, 2);
  put_big_endian(file, piece.track_count() + 1, 2);
  put_big_endian(file, kTicksPerQuarter, 2);
  const std::vector<int64_t> bar_starts = write_meters(piece, file);

  unsigned melodic_tracks = 0;
  for (size_t track = 0; track < piece.track_count(); ++track) {
    ChunkWriter chunk;
    unsigned channel = kDrumChannel;
    if (!piece.is_drum[track]) {
      // A port has 15 melodic channels; further tracks go to further ports.
      const unsigned port = melodic_tracks / 15 % 128;
      const unsigned place = melodic_tracks++ % 15;
      channel = place + (place >= kDrumChannel);
      if (port > 0) chunk.put(0, {0xff, 0x21, 1, port});
    }
    chunk.put(0, {0xc0 | channel, piece.instrument[track]});
    write_notes(piece, track, bar_starts, channel, chunk);
    chunk.finish(file);
  }
  return file;
}

}  // namespace midi
