// The input is a MIDI file.
#include "files/bars.h"
#include "fuzz/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    midi::Warnings warnings;
    midi::fuzz::exercise(midi::read_midi({data, size}, warnings));
  } catch (const midi::Unreadable&) {
  }
  return 0;
}
