// The words by which `near_dedupe` and `decontaminate` compare rows.
//
// Text is folded as folding.h says. A word is then a run of letters, their marks and digits, or one
// operator or other symbol. In a script that is written without spaces, each letter is a word. A
// row that is one SMILES is one word, and the words of a protein or of DNA are its k-mers. In a row
// of ids, each id is a word.
#pragma once

#include "column.h"
#include "hashing.h"

namespace seqassets::text {

// The hash of one word, as it is spelled.
Hash hash_word(std::string_view word);

// Whether the ASCII character at `at` of a folded text is an operator, and not punctuation.
bool is_operator(std::string_view text, std::size_t at);

// Adds the words of a text that is not a SMILES or a sequence.
void hash_text_words(std::string_view text, Hashes& hashes);

// Replaces `hashes` by a hash for each word of the row.
void hash_words(const Row& row, Hashes& hashes);

// Replaces the hashes of words by one for each run of `length` of them. Fewer words give none.
void join_ngrams(Hashes& hashes, std::size_t length);

// The row's n-grams, with repeats. A shorter row is one shingle, and a row without words has none.
void hash_shingles(const Row& row, std::size_t length, Hashes& hashes);

}  // namespace seqassets::text
