// The words by which `near_dedupe` and `decontaminate` compare rows.
//
// Text is lower-cased, and a word is a run of letters and digits. In a script that is written
// without spaces, each character is a word. In a row of ids, each id is.
#pragma once

#include "column.h"
#include "hashing.h"

namespace seqassets::text {

// The hash of one word, which is in lower case.
Hash hash_word(std::string_view word);

// Replaces `hashes` by a hash for each word of the row.
void hash_words(const Row& row, Hashes& hashes);

// Replaces the hashes of words by one for each run of `length` of them. Fewer words give none.
void join_ngrams(Hashes& hashes, std::size_t length);

// The row's n-grams, with repeats. A shorter row is one shingle, and a row without words has none.
void hash_shingles(const Row& row, std::size_t length, Hashes& hashes);

}  // namespace seqassets::text
