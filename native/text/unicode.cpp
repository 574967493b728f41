#include "unicode.h"

#include <charconv>
#include <span>

#include "unicode_tables.h"

namespace seqassets::text {

const Characters kCharacters = [] {
  using namespace tables;
  Characters found{std::vector<Character>(std::end(kLetters)[-1].last + 1), {}};
  const auto mark = [&](std::span<const Range> ranges, Kind kind) {
    for (const auto [first, last] : ranges) {
      for (char32_t code = first; code <= last; ++code) found.by_code.at(code).kinds |= kind;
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
  mark(kCombiningMarks, kMark);
  mark(kSymbols, kSymbol);
  for (const auto [first, last, order] : kMarkOrders) {
    for (char32_t code = first; code <= last; ++code) found.by_code.at(code).detail = order;
  }
  // A number before a colon is the code of the next folding, and a comma ends a folding.
  std::size_t code = 0, start = 0;
  for (const char* next = kFoldings; *next; ++next) {
    std::uint32_t number = 0;
    next = std::from_chars(next, std::end(kFoldings), number, 16).ptr;
    if (*next == ':') {
      code = number;
      continue;
    }
    if (number) found.foldings += number;
    if (*next != ',') continue;
    Character& folds = found.by_code.at(code++);
    folds.kinds |= kFolds;
    folds.detail = static_cast<std::uint16_t>(start);
    found.foldings += U'\0';
    start = found.foldings.size();
  }
  return found;
}();

}  // namespace seqassets::text
