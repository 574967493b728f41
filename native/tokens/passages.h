// Cutting texts into passages of a given size. A place is a number of bytes from a text's start.
#pragma once

#include <functional>

#include "word_cache.h"

namespace seqassets::tokens {

// The tokens of the texts' words. Both rise, and have one more item than there are words.
struct WordSizes {
  // Where in the texts' bytes each word starts, with the spaces before it. So does each text.
  Offsets starts;
  Offsets tokens_before;
};

struct Passage {
  std::int64_t row;
  // In the bytes of all the texts.
  std::int64_t first_byte, stop_byte;
  // In the characters of its own text.
  std::int64_t start, end;
  // Lines count from 1.
  std::int64_t first_line, last_line, text_lines;
};

struct Cutting {
  std::int64_t size = 1, overlap = 0;
  // With no words, sizes are in characters. With them a size is an estimate, since a passage's
  // first word loses its space, and a cut may divide a word.
  WordSizes words;
  // If given, how far the bytes from one offset to another are really over the size.
  std::function<std::int64_t(std::int64_t, std::int64_t)> excess;
};

// A passage starts and ends with no space, and only spaces are left out. A text gives no passage if
// it is blank, or if one of its characters alone is over the size.
std::vector<Passage> cut_passages(const Texts& texts, const Cutting& cutting);

}  // namespace seqassets::tokens
