// The input is read both as a Jagged header and as a decompressed record.
#include "files/jagged.h"
#include "fuzz/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    midi::read_jagged_header({data, size});
  } catch (const midi::Unreadable&) {
  }
  try {
    midi::Warnings warnings;
    midi::fuzz::exercise(midi::read_jagged_record({data, size}, warnings));
  } catch (const midi::Unreadable&) {
  }
  return 0;
}
