#include "passages.h"

#include <algorithm>
#include <stdexcept>

#include "unicode.h"

namespace seqassets::tokens {
namespace {

using Number = std::int64_t;
using text::is, text::is_continuation;

// A run of more bytes than this is no word, but a sequence or a script that has no spaces.
constexpr Number kLongestWord = 64;
constexpr std::u32string_view kClosers = U"\"')]_*\u2019\u201d\u00bb\u300d\u300f\uff09";
constexpr int kMostClosers = 3;
constexpr char32_t kEllipsis = 0x2026, kFirstUnspacedStop = 0x3000;
constexpr std::string_view kAbbreviations[] = {"Mr",  "Mrs", "Ms",   "Dr",   "St",  "Mt", "vs",
                                               "Fig", "Rev", "Prof", "Capt", "e.g", "i.e"};

// UTF-8, read in both directions. Other bytes are read without harm.
struct Text {
  std::string_view bytes;

  Number size() const { return std::ssize(bytes); }
  char byte(Number place) const { return bytes[static_cast<std::size_t>(place)]; }
  std::string_view between(Number start, Number stop) const {
    return bytes.substr(static_cast<std::size_t>(start), static_cast<std::size_t>(stop - start));
  }
  char32_t code(Number place) const {
    auto at = static_cast<std::size_t>(place);
    return place < size() ? text::read_code(bytes, at) : 0;
  }
  bool is_space(Number place) const { return is(code(place), text::kSpace); }

  // The start of the character that this byte is in.
  Number whole(Number place) const {
    while (place > 0 && place < size() && is_continuation(byte(place))) --place;
    return place;
  }
  Number previous(Number place) const { return whole(std::max<Number>(place - 1, 0)); }
  Number next(Number place) const {
    while (++place < size() && is_continuation(byte(place))) {
    }
    return std::min(place, size());
  }
  Number visible_from(Number place) const {
    while (is_space(place)) place = next(place);
    return place;
  }
  Number visible_until(Number place) const {
    while (place > 0 && is_space(previous(place))) place = previous(place);
    return place;
  }
  // The first space from `place` on, or else `stop`.
  Number space_from(Number place, Number stop) const {
    while (place < stop && !is_space(place)) place = next(place);
    return std::min(place, stop);
  }
};

// Counts the bytes of one kind before a place. It is quick if that lies near the last one.
template <bool (*kCounts)(char)>
struct Tally {
  Text text;
  Number place = 0, count = 0;

  Number before(Number wanted) {
    const std::string_view passed = text.between(std::min(place, wanted), std::max(place, wanted));
    // A sum of bytes lets compilers use vector code, and so many of them cannot overflow it.
    for (std::size_t at = 0; at < passed.size(); at += 240) {
      std::uint8_t found = 0;
      for (const char byte : passed.substr(at, 240)) found += kCounts(byte);
      count += wanted < place ? -found : found;
    }
    place = wanted;
    return count;
  }
};

bool starts_character(char byte) { return !is_continuation(byte); }
bool ends_line(char byte) { return byte == '\n'; }

// A ruler gives the size before a place, and the last place that has no more than a size before it.
struct CharacterRuler {
  Tally<starts_character> tally;

  Number size_before(Number place) { return tally.before(place); }
  Number place_after(Number size) {
    const Text& text = tally.text;
    // A character has at least one byte, so such a step never goes too far.
    while (tally.count != size) {
      const Number place = std::clamp<Number>(tally.place + size - tally.count, 0, text.size());
      if (place == tally.place) break;
      tally.before(place);
    }
    const bool is_within = text.whole(tally.place) != tally.place;
    return is_within ? text.next(tally.place) : tally.place;
  }
};

// Within a word, the tokens are taken to be spread evenly.
struct TokenRuler {
  Text text;
  // Those of this text alone.
  WordSizes words;

  Number size_before(Number place) const {
    return convert(place, words.starts, words.tokens_before, kLongestWord);
  }
  Number place_after(Number size) const {
    return text.whole(convert(size, words.tokens_before, words.starts, 0));
  }

  // Both count from the text's start. A word that reaches no further than `undivided` in `from`
  // counts as lying wholly after the value.
  static Number convert(Number value, Offsets from, Offsets to, Number undivided) {
    value = from.front() + std::max<Number>(value, 0);
    const auto next =
        static_cast<std::size_t>(std::ranges::upper_bound(from, value) - from.begin());
    const std::size_t word = next - 1;
    const Number before = to[word] - to.front();
    if (next == from.size() || from[next] - from[word] <= undivided) return before;
    return before + (to[next] - to[word]) * (value - from[word]) / (from[next] - from[word]);
  }
};

bool is_abbreviation(const Text& text, Number stop) {
  Number start = stop;
  const auto is_in_word = [](char32_t code) { return code == '.' || is(code, text::kLetter); };
  while (start > 0 && stop - start < 8 && is_in_word(text.code(text.previous(start)))) {
    start = text.previous(start);
  }
  const bool is_initial =
      is(text.code(text.previous(stop)), text::kCapital) &&
      (text.next(start) == stop || text.between(start, stop).find('.') != std::string_view::npos);
  return is_initial || std::ranges::count(kAbbreviations, text.between(start, stop));
}

bool ends_sentence(const Text& text, Number place) {
  const auto is_closer = [&](Number at) { return kClosers.find(text.code(at)) != kClosers.npos; };
  const auto is_stop = [](char32_t code) {
    return code == kEllipsis || is(code, text::kSentenceEnd);
  };
  Number mark = text.previous(place);
  for (int n = 0; n < kMostClosers && is_closer(mark); ++n) mark = text.previous(mark);
  const char32_t code = text.code(mark);
  if (!is_stop(code)) return false;
  if (code >= kFirstUnspacedStop) return !is_closer(place) && !is_stop(text.code(place));
  const char32_t following = text.code(text.visible_from(place));
  const bool goes_on = following >= 'a' && following <= 'z';
  return text.is_space(place) && !goes_on && !(code == '.' && is_abbreviation(text, mark));
}

template <typename Ruler>
struct Cutter {
  Text text;
  Ruler ruler;
  const Cutting& cutting;
  Number stop = text.visible_until(text.size());

  // The end of a paragraph, or else of a sentence or a line, from `earliest` to `limit`, or 0.
  Number natural_end(Number earliest, Number limit) const {
    const std::string_view range = text.between(earliest, text.visible_from(limit));
    Number line_end = 0, paragraph_end = 0, last_break = -1;
    for (auto at = range.find('\n'); at != range.npos; at = range.find('\n', at + 1)) {
      const Number place = earliest + static_cast<Number>(at);
      const bool is_blank =
          last_break >= 0 &&
          text.between(last_break + 1, place).find_first_not_of(" \t\r") == range.npos;
      last_break = line_end = place;
      if (is_blank) paragraph_end = place;
    }
    if (paragraph_end) return paragraph_end;
    for (Number place = limit; place > earliest; --place) {
      // Most bytes end an ASCII letter or a space, and so no sentence.
      const char last = text.byte(place - 1);
      const bool may_end = last != ' ' && (last < 'a' || last > 'z') && text.whole(place) == place;
      if (may_end && ends_sentence(text, place)) return place;
    }
    return line_end;
  }

  // The end of the last whole word after `start`, unless the next has to be divided anyway.
  Number word_end(Number start, Number limit) {
    Number end = limit;
    while (end > start && !text.is_space(end)) end = text.previous(end);
    if (text.visible_until(end) > start) {
      const Number reach =
          ruler.place_after(ruler.size_before(text.visible_from(end)) + cutting.size);
      if (reach >= stop || text.space_from(limit, reach + 1) <= reach) return end;
    }
    // An accent stays with its letter.
    while (text.previous(limit) > start && is(text.code(limit), text::kMark)) {
      limit = text.previous(limit);
    }
    return limit;
  }

  // The best end up to `limit`. The text before `covered` is in earlier passages.
  Number best_end(Number start, Number covered, Number limit) {
    limit = std::max(limit, text.next(start));
    if (limit >= stop) return stop;
    // A good end is worth up to half of the room that the overlap leaves.
    const Number half = (cutting.size + cutting.overlap) / 2;
    const Number earliest = ruler.place_after(ruler.size_before(start) + half) - 1;
    const Number end = natural_end(std::clamp(earliest, start, limit), limit);
    return text.visible_until(end ? end : word_end(std::max(start, covered), limit));
  }

  // The earliest start of a word within the overlap, or any place in a run that has no words.
  Number next_start(Number start, Number end) {
    if (!cutting.overlap) return text.visible_from(end);
    const Number earliest = ruler.place_after(ruler.size_before(end) - cutting.overlap);
    const Number place = std::clamp(earliest, text.next(start), end);
    const Number reach = std::min(end, place + kLongestWord);
    if (const Number space = text.space_from(text.previous(place), reach); space < reach) {
      return text.visible_from(space);
    }
    const Number back = text.whole(std::max<Number>(end - kLongestWord, 0));
    const bool is_in_last_word = text.is_space(end) && (!back || text.space_from(back, end) < end);
    return text.visible_from(is_in_last_word ? end : place);
  }

  void cut(Number row, Number offset, std::vector<Passage>& passages) {
    const std::size_t first = passages.size();
    Tally<starts_character> characters{text};
    Tally<ends_line> breaks{text};
    for (Number start = text.visible_from(0), covered = 0; covered < stop;) {
      const Number limit = ruler.place_after(ruler.size_before(start) + cutting.size);
      Number end = best_end(start, covered, limit);
      for (Number over;
           cutting.excess && (over = cutting.excess(offset + start, offset + end)) > 0;) {
        if (end <= text.next(start)) return passages.resize(first);
        const Number shorter = (end - start) * cutting.size / (cutting.size + over);
        end = best_end(start, covered, text.whole(start + shorter));
      }
      if (end <= covered) {
        // The overlap leaves no room for anything new, so this passage goes without it.
        start = text.visible_from(covered);
        continue;
      }
      passages.push_back({row, offset + start, offset + end, characters.before(start),
                          characters.before(end), 1 + breaks.before(start), 1 + breaks.before(end),
                          0});
      start = next_start(start, covered = end);
    }
    const Number lines = 1 + breaks.before(text.size());
    for (Passage& passage : std::span(passages).subspan(first)) passage.text_lines = lines;
  }
};

// The words from one of their starts to another.
WordSizes words_within(const WordSizes& words, Number start, Number stop) {
  const auto first = std::ranges::lower_bound(words.starts, start);
  const auto last = std::ranges::lower_bound(words.starts, stop);
  if (last == words.starts.end() || *first != start || *last != stop) {
    throw std::invalid_argument("each text must start and end with a word");
  }
  const auto skipped = static_cast<std::size_t>(first - words.starts.begin());
  const Offsets starts(first, last + 1);
  return {starts, words.tokens_before.subspan(skipped, starts.size())};
}

}  // namespace

std::vector<Passage> cut_passages(const Texts& texts, const Cutting& cutting) {
  const WordSizes& words = cutting.words;
  check_offsets(texts.offsets, texts.bytes.size());
  if (cutting.overlap < 0 || cutting.overlap >= cutting.size ||
      words.starts.size() != words.tokens_before.size() || !std::ranges::is_sorted(words.starts) ||
      !std::ranges::is_sorted(words.tokens_before)) {
    throw std::invalid_argument("the sizes are damaged");
  }
  std::vector<Passage> passages;
  for (std::size_t n = 0; n + 1 < texts.offsets.size(); ++n) {
    const Number row = static_cast<Number>(n), start = texts.offsets[n],
                 stop = texts.offsets[n + 1];
    const Text text{Text{texts.bytes}.between(start, stop)};
    if (words.starts.empty()) {
      Cutter<CharacterRuler>{text, {{text}}, cutting}.cut(row, start, passages);
    } else {
      const TokenRuler ruler{text, words_within(words, start, stop)};
      Cutter<TokenRuler>{text, ruler, cutting}.cut(row, start, passages);
    }
  }
  return passages;
}

}  // namespace seqassets::tokens
