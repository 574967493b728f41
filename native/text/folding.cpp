#include "folding.h"

#include <algorithm>

#include "ascii.h"
#include "hashing.h"
#include "unicode.h"

namespace seqassets::text {
namespace {

// Unicode's limit for the marks on one letter. It keeps the sorting of more from being quadratic.
constexpr std::size_t kMostMarks = 30;
constexpr char32_t kDotAbove = 0x307;

// The Korean syllable that a letter makes with what is before it, or 0. See Unicode, section 3.12.
char32_t korean_syllable(char32_t before, char32_t letter) {
  constexpr char32_t kFirstSyllable = 0xac00, kLeads = 19, kVowels = 21, kTails = 28;
  const char32_t vowel = letter - 0x1161, tail = letter - 0x11a7;
  const char32_t lead = before - 0x1100, syllable = before - kFirstSyllable;
  if (vowel < kVowels && lead < kLeads) return kFirstSyllable + (lead * kVowels + vowel) * kTails;
  const bool takes_tail = syllable < kLeads * kVowels * kTails && syllable % kTails == 0;
  return tail > 0 && tail < kTails && takes_tail ? before + tail : 0;
}

// Adds a character that folds no further.
inline void add_in_order(char32_t code, std::vector<char32_t>& codes) {
  if (code >> 8 == 0x11 && !codes.empty()) {
    if (const char32_t syllable = korean_syllable(codes.back(), code)) {
      codes.back() = syllable;
      return;
    }
  }
  codes.push_back(code);
  const std::uint16_t order = character(code).detail;
  for (std::size_t at = codes.size() - 1; order && at > 0 && codes.size() - at < kMostMarks; --at) {
    if (character(codes[at - 1]).detail <= order) break;
    std::swap(codes[at - 1], codes[at]);
  }
}

void pass_ascii(std::string_view text, std::size_t& at) {
  for (std::uint64_t groups[4]; text.size() - at >= sizeof groups; at += sizeof groups) {
    std::memcpy(groups, text.data() + at, sizeof groups);
    if ((groups[0] | groups[1] | groups[2] | groups[3]) & ascii::kTopBits) break;
  }
  for (std::size_t length = 8; length == 8 && at < text.size(); at += length) {
    length = std::min(ascii::leading(~load_eight(text, at)), text.size() - at);
  }
}

// Folds the characters from `at` up to the next ASCII one.
void read_folded(std::string_view text, std::size_t& at, std::vector<char32_t>& codes) {
  codes.clear();
  while (at < text.size() && (text[at] & 0x80)) {
    const char32_t code = read_code(text, at);
    if (const Character own = character(code); own.kinds & kFolds) {
      for (const char32_t* part = &kCharacters.foldings[own.detail]; *part; ++part) {
        add_in_order(*part, codes);
      }
    } else {
      add_in_order(code, codes);
    }
  }
}

void append_spaced(const std::vector<char32_t>& codes, std::string& folded) {
  const auto last_byte = static_cast<unsigned char>(folded.empty() ? ' ' : folded.back());
  bool is_in_word = is(last_byte, kLetter | kDigit), needs_space = false;
  for (const char32_t code : codes) {
    const std::uint16_t kinds = character(code).kinds;
    if ((kinds & kMark) && is_in_word) {
      // The Turkish capital İ decomposes into I and a dot, and its small letter is a plain i.
      if (code != kDotAbove || (folded.back() | 0x20) != 'i') append_code(code, folded);
      continue;
    }
    // A mark is left alone by an operator of ASCII, as when ≠ decomposes into = and a stroke.
    const bool stands_alone = kinds & (kUnspaced | kSymbol | kMark);
    if (stands_alone || needs_space) folded += ' ';
    needs_space = stands_alone;
    is_in_word = stands_alone || (kinds & (kLetter | kDigit));
    append_code(is_in_word || code < 0x80 ? code : ' ', folded);
  }
  if (needs_space) folded += ' ';
}

}  // namespace

void append_folded(std::string_view text, std::string& folded) {
  std::vector<char32_t> codes;
  codes.reserve(64);
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t start = at;
    pass_ascii(text, at);
    folded += text.substr(start, at - start);
    // Curly quotes, U+2018 to U+201F, are nearly all that English has outside ASCII.
    if ((load_eight(text, at) & 0x80f8ffff) == 0x9880e2) {
      folded += ' ';
      at += 3;
      continue;
    }
    read_folded(text, at, codes);
    append_spaced(codes, folded);
  }
}

}  // namespace seqassets::text
