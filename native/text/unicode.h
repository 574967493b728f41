// What kind of character a code point is, and reading code points from UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace seqassets::text {

enum Kind : std::uint16_t {
  kLetter = 1 << 0,
  kDigit = 1 << 1,
  kCapital = 1 << 2,
  kUnspaced = 1 << 3,  // A letter or digit of a script that is written without spaces.
  kSpace = 1 << 4,
  kPunctuation = 1 << 5,
  kIcon = 1 << 6,
  kCurrency = 1 << 7,
  kSentenceEnd = 1 << 8,
  kMark = 1 << 9,     // An accent, a vowel sign or the like, which belongs to what is before it.
  kSymbol = 1 << 10,  // An operator, currency sign or emoji outside ASCII.
  kFolds = 1 << 11,   // Outside ASCII, and compared as other characters, or as none.
};

struct Character {
  std::uint16_t kinds = 0;
  // With kFolds, where its replacement starts in `foldings`. Otherwise its combining class.
  std::uint16_t detail = 0;
};

struct Characters {
  std::vector<Character> by_code;
  std::u32string foldings;  // A zero ends each.
};

extern const Characters kCharacters;

inline Character character(char32_t code) {
  return code < kCharacters.by_code.size() ? kCharacters.by_code[code] : Character{};
}

inline bool is(char32_t code, std::uint32_t kinds) { return character(code).kinds & kinds; }

inline bool is_continuation(char byte) { return static_cast<signed char>(byte) < -0x40; }

// The code point at `at`, which then moves past it. Arrow's strings are valid UTF-8, so other
// bytes need only be read without harm.
inline char32_t read_code(std::string_view text, std::size_t& at) {
  char32_t code = static_cast<unsigned char>(text[at++]);
  if (code < 0x80) return code;
  int more = 1 + (code >= 0xe0) + (code >= 0xf0);
  code &= 0x3fu >> more;
  for (; more && at < text.size() && is_continuation(text[at]); --more) {
    code = code << 6 | (static_cast<unsigned char>(text[at++]) & 0x3fu);
  }
  return more ? U'\ufffd' : code;
}

inline void append_code(char32_t code, std::string& text) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  constexpr char32_t kLeads[] = {0, 0xc0, 0xe0, 0xf0};
  int more = 1 + (code >= 0x800) + (code >= 0x10000);
  text += static_cast<char>(kLeads[more] | code >> 6 * more);
  while (more--) text += static_cast<char>(0x80 | (code >> 6 * more & 0x3f));
}

}  // namespace seqassets::text
