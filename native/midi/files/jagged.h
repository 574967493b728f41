// The messages of MIDI-GPT's Jagged corpora. The caller undoes their LZ4 compression.
#pragma once

#include <vector>

#include "files/byte_reader.h"
#include "piece/errors.h"
#include "piece/piece.h"

namespace midi {

// Where a record lies in the .arr file, as the header claims: the caller checks that.
struct JaggedItem {
  uint64_t split;  // 0 train, 1 valid, 2 test
  uint64_t start;
  uint64_t end;
  uint64_t size;  // once decompressed
};

// Both throw Unreadable.
std::vector<JaggedItem> read_jagged_header(Bytes header);
// A note keeps the step and bar in which it was filed; its microtiming becomes its residual.
Piece read_jagged_record(Bytes record, Warnings& warnings);

}  // namespace midi
