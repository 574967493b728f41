#include "unicode.h"

#include <span>

#include "unicode_tables.h"

namespace seqassets::text {

const std::vector<std::uint32_t> kCharacters = [] {
  using namespace tables;
  std::vector<std::uint32_t> found(std::end(kLetters)[-1].last + 1);
  const auto mark = [&](std::span<const Range> ranges, Kind kind) {
    for (const auto [first, last] : ranges) {
      for (char32_t code = first; code <= last; ++code) found.at(code) |= kind;
    }
  };
  mark(kLetters, kLetter);
  mark(kDigits, kDigit);
  mark(kCapitals, kCapital);
  mark(kUnspacedScripts, kUnspaced);
  mark(kSpaces, kSpace);
  mark(kPunctuationMarks, kPunctuation);
  mark(kIcons, kIcon);
  mark(kCurrencies, kCurrency);
  mark(kSentenceEnds, kSentenceEnd);
  for (const auto [first, last, step, shift] : kLowerings) {
    for (char32_t code = first; code <= last; code += step) {
      found.at(code) |= (code + static_cast<char32_t>(shift)) << kKindBits;
    }
  }
  // Greek has one capital sigma and two small ones, which must therefore count as the same.
  found[U'ς'] |= U'σ' << kKindBits;
  return found;
}();

}  // namespace seqassets::text
