// The words that the quality rules count.
//
// The rules' thresholds were tuned on spaCy's English tokens, in which a punctuation mark is a
// word of its own and case is kept. So these are not the words of words.h. The splitter follows
// spaCy's scheme: cut at spaces, take marks off both ends of each piece, then cut inside it.
#pragma once

#include <string>

#include "hashing.h"

namespace seqassets::text {

struct Token {
  std::string_view text;
  Hash hash;
  std::uint32_t characters;
  bool has_letter;
  bool is_only_marks;
};

using Tokens = std::vector<Token>;

// Replaces `tokens`. They point into the text. With `is_unspaced`, Chinese, Thai and the like are
// cut into pieces of the length of a usual word.
void split_tokens(std::string_view text, bool is_unspaced, Tokens& tokens);

// A sentence starts at the first word after a full stop, question mark or the like.
std::size_t count_sentences(const Tokens& tokens);

}  // namespace seqassets::text
