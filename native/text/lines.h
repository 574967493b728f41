// Lines, spaces and lengths, as Python's str counts them.
#pragma once

#include <string_view>
#include <vector>

namespace seqassets::text {

using Pieces = std::vector<std::string_view>;

std::size_t count_characters(std::string_view text);

// The part must not be empty.
bool contains(std::string_view text, std::string_view part);
std::size_t count_occurrences(std::string_view text, std::string_view part);

// The last code point. The text must not be empty.
char32_t last_code(std::string_view text);

std::string_view strip(std::string_view text);

// The next run of characters that are not spaces, from `at` on, which then moves past it. It is
// empty at the end of the text.
std::string_view next_unspaced(std::string_view text, std::size_t& at);

// As `str.splitlines`, for text without \r\n.
Pieces split_lines(std::string_view text);

// The pieces between runs of at least `least` newlines.
Pieces split_at_newlines(std::string_view text, std::size_t least);

struct Repeats {
  std::size_t count = 0, characters = 0;
};

// The pieces that equal an earlier one.
Repeats find_repeats(const Pieces& pieces);

}  // namespace seqassets::text
