// One spelling for all texts that read the same.
#pragma once

#include <string>
#include <string_view>

namespace seqassets::text {

// Appends the text with its ASCII as it is, and with all else made ready to be split at bytes:
//
// - Capitals, full-width forms and ligatures become plain small letters.
// - Letters are decomposed, with their marks in Unicode's order. Korean syllables are composed.
// - Invisible characters, such as a soft hyphen, go. Punctuation becomes a space.
// - A symbol, or a letter of a script without spaces, gets spaces around itself and its marks.
//
// So each byte outside ASCII that remains is part of a word.
void append_folded(std::string_view text, std::string& folded);

}  // namespace seqassets::text
