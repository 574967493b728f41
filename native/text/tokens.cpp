#include "tokens.h"

#include <algorithm>
#include <unordered_set>

#include "ascii.h"
#include "lines.h"
#include "unicode.h"

namespace seqassets::text {
namespace {

using Codes = std::u32string_view;
using WordSet = std::unordered_set<Codes>;

// These come off either end of a piece.
constexpr Codes kQuotes = U"'\"‘’‚“”„`´«»「」『』（）〔〕【】《》〈〉";
constexpr Codes kMarks = U",:;!?()[]{}<>_#*&…¿¡·。？！，、；：～।،۔؛؟٪";
constexpr Codes kDashes = U"–—";

bool is_in(char32_t code, Codes set) { return set.find(code) != set.npos; }
bool is_decimal(char32_t code) { return code >= '0' && code <= '9'; }
bool is_small(char32_t code) { return is(code, kLetter) && !is(code, kCapital); }

bool is_edge_mark(char32_t code) {
  if (is(code, kLetter | kDigit)) return false;
  if (code >= 0x80 && is(code, kIcon | kSentenceEnd)) return true;
  return is_in(code, kMarks) || is_in(code, kQuotes) || is_in(code, kDashes);
}

// Whether a word keeps its full stop.
bool is_abbreviation(Codes word) {
  static const WordSet known = {U"Mr.",  U"Mrs.",  U"Ms.",    U"Dr.",   U"Prof.", U"Rev.",  U"Gov.",
                                U"Sen.", U"Rep.",  U"Gen.",   U"Jr.",   U"St.",   U"Mt.",   U"Inc.",
                                U"Ltd.", U"Co.",   U"Corp.",  U"Bros.", U"Jan.",  U"Feb.",  U"Mar.",
                                U"Apr.", U"Jun.",  U"Jul.",   U"Aug.",  U"Sep.",  U"Sept.", U"Oct.",
                                U"Nov.", U"Dec.",  U"a.m.",   U"p.m.",  U"e.g.",  U"i.e.",  U"vs.",
                                U"Fla.", U"Mass.", U"Calif.", U"Va.",   U"Ph.D."};
  if (!word.ends_with('.') || word.size() > 6) return false;
  return (word.size() == 2 && word[0] >= 'a' && word[0] <= 'z') || known.contains(word);
}

std::size_t leading(Codes word, Codes set) {
  return std::min(word.find_first_not_of(set), word.size());
}

std::size_t prefix_length(Codes word) {
  const char32_t first = word.front();
  if (is(first, kLetter | kDigit)) return 0;
  if (word.starts_with(U"..")) return leading(word, U".");
  if (first == '+') return word.size() < 2 || !is_decimal(word[1]);
  return is_edge_mark(first) || is(first, kCurrency) || is_in(first, U"§%=");
}

// The end of it's, don't, we're and the like.
std::size_t contraction_length(Codes word) {
  static const WordSet endings = {U"s", U"S", U"m", U"d", U"re", U"ve", U"ll"};
  for (std::size_t length = 2; length <= 3 && length < word.size(); ++length) {
    if (const char32_t mark = word[word.size() - length]; mark != '\'' && mark != U'’') continue;
    const Codes ending = word.substr(word.size() - length + 1);
    if (ending == U"t" && word.size() > 3 && word[word.size() - 3] == 'n') return 3;
    if (endings.contains(ending)) return length;
  }
  return 0;
}

// The unit of 10km, 50% or 5€.
std::size_t unit_length(Codes word) {
  static const WordSet units = {U"%", U"+",  U"m",  U"km", U"cm", U"mm",  U"ft", U"in",
                                U"g", U"kg", U"mg", U"lb", U"oz", U"mph", U"K",  U"M",
                                U"G", U"T",  U"KB", U"MB", U"GB", U"TB",  U"am", U"pm"};
  for (std::size_t length = 1; length <= 3 && length < word.size(); ++length) {
    if (!is_decimal(word[word.size() - length - 1])) continue;
    const Codes unit = word.substr(word.size() - length);
    return units.contains(unit) || (length == 1 && is(unit[0], kCurrency)) ? length : 0;
  }
  return 0;
}

std::size_t suffix_length(Codes word) {
  if (word.size() < 2 || is_abbreviation(word)) return 0;
  if (word.ends_with(U"..")) return word.size() - 1 - word.find_last_not_of('.');
  if (word.ends_with('.')) {
    // An initial keeps its full stop, as in J. or U.S.
    const char32_t before = word[word.size() - 2];
    if (is(before, kCapital)) return word.size() > 2 && is(word[word.size() - 3], kCapital);
    return is(before, kLetter | kDigit | kMark) || is_in(before, kMarks) ||
           is_in(before, kQuotes) || is_in(before, U"%-+|");
  }
  if (is_edge_mark(word.back())) return 1;
  return std::max(contraction_length(word), unit_length(word));
}

// The length of the token that cuts a word in two at `at`, which is not its start.
std::size_t infix_length(Codes word, std::size_t at) {
  const char32_t before = word[at - 1], own = word[at];
  if (is(own, kLetter | kDigit)) return 0;
  if (own == U'…' || is(own, kIcon)) return 1;
  const Codes rest = word.substr(at);
  if (rest.starts_with(U"..")) return leading(rest, U".");
  if (rest.size() < 2) return 0;
  const char32_t after = rest[1];
  if (is_decimal(before) && is_in(own, U"+-*^") && (is_decimal(after) || after == '-')) return 1;
  if (own == '.') {
    return (is_small(before) || is_in(before, kQuotes)) &&
           (is(after, kCapital) || is_in(after, kQuotes));
  }
  if (own == ',') return is(before, kLetter) && is(after, kLetter);
  if (!is(before, kLetter) && !is_decimal(before)) return 0;
  const std::size_t length = is_in(own, U":<>=/~") ? 1 : leading(rest.substr(0, 3), U"-–—");
  return length < rest.size() && is(rest[length], kLetter) ? length : 0;
}

// A web or mail address is one token.
bool is_address(Codes word) {
  const std::size_t slash = word.find('/');
  if (slash != word.npos && slash > 0 && word.substr(slash - 1).starts_with(U"://")) return true;
  const Codes host = word.substr(0, slash);
  const std::size_t dot = host.rfind('.');
  return dot != host.npos && dot > 0 && dot + 2 < host.size() && host[dot - 1] != '.' &&
         std::ranges::all_of(host.substr(dot + 1), is_small);
}

// The token is made in its place, because copying one that was just written stalls the processor.
inline void append(Tokens& tokens, std::string_view text, Hash hash, std::size_t characters,
                   bool has_letter, bool is_only_marks) {
  tokens.emplace_back() = {text, hash, static_cast<std::uint32_t>(characters), has_letter,
                           is_only_marks};
}

// Splits the pieces that hold more than ASCII letters.
class PieceSplitter {
 public:
  explicit PieceSplitter(Tokens& tokens) : tokens_(tokens) {}

  void split(std::string_view piece) {
    decode(piece);
    std::size_t start = 0, stop = codes_.size();
    const auto rest = [&] { return codes_.substr(start, stop - start); };
    for (std::size_t length; start < stop && (length = prefix_length(rest())); start += length) {
      add(start, start + length);
    }
    suffix_stops_.clear();
    for (std::size_t length; (length = suffix_length(rest())); stop -= length) {
      suffix_stops_.push_back(stop);
    }
    split_inside(start, stop);
    for (; !suffix_stops_.empty(); suffix_stops_.pop_back()) {
      add(stop, suffix_stops_.back());
      stop = suffix_stops_.back();
    }
  }

 private:
  void decode(std::string_view piece) {
    piece_ = piece;
    if (offsets_.size() <= piece.size()) {
      offsets_.resize(2 * piece.size() + 32);
      room_.resize(offsets_.size());
    }
    std::size_t count = 0;
    for (std::size_t at = 0; at < piece.size(); offsets_[++count] = at) {
      room_[count] = read_code(piece, at);
    }
    codes_ = {room_.data(), count};
  }

  void split_inside(std::size_t start, std::size_t stop) {
    const Codes word = codes_.substr(start, stop - start);
    std::size_t done = 0;
    for (std::size_t at = 1; at < word.size();) {
      const std::size_t length = infix_length(word, at);
      if (length && done == 0 && (is_address(word) || is_abbreviation(word))) break;
      if (length) {
        add(start + done, start + at);
        add(start + at, start + at + length);
        done = at + length;
      }
      at += std::max<std::size_t>(length, 1);
    }
    add(start + done, stop);
  }

  void add(std::size_t start, std::size_t stop) {
    if (start == stop) return;
    bool has_letter = false, is_only_marks = true;
    for (const char32_t code : codes_.substr(start, stop - start)) {
      has_letter |= is(code, kLetter);
      is_only_marks &= code < 0xa0 ? !is(code, kLetter | kDigit) : is(code, kPunctuation);
    }
    const auto text = piece_.substr(offsets_[start], offsets_[stop] - offsets_[start]);
    append(tokens_, text, hash_text(text), stop - start, has_letter, is_only_marks);
  }

  Tokens& tokens_;
  std::string_view piece_;
  Codes codes_;
  std::u32string room_;
  std::vector<std::size_t> offsets_, suffix_stops_;
};

bool is_gap(char byte) { return byte == ' ' || byte == '\n'; }

// Whether the rules would take this mark off a word of ASCII letters. It says no when in doubt.
bool surely_comes_off(char mark, std::string_view word) {
  if (mark != '.') return mark == ',' || mark == ';' || mark == ':' || mark == '!' || mark == '?';
  // An abbreviation has at most five letters, and at most two unless it starts with a capital.
  return word.back() >= 'a' && word.size() > (word.front() >= 'a' ? 2 : 5);
}

// Most pieces are ASCII letters, and perhaps one mark. Those need no rules, and no decoding.
bool read_plain_word(std::string_view text, std::size_t& at, Tokens& tokens) {
  Hash hash = 0;
  for (std::size_t next = at;; next += 8) {
    const std::uint64_t bytes = load_eight(text, next);
    const std::size_t length = ascii::leading(ascii::letters(bytes));
    hash = extend(hash, ascii::first(bytes, length));
    if (length == 8) continue;
    const std::size_t stop = next + length;
    const std::string_view word(text.data() + at, stop - at);
    const char after = static_cast<char>(bytes >> 8 * length);
    if (is_gap(after)) {
      if (!word.empty()) append(tokens, word, hash, word.size(), true, false);
      at = stop + 1;
      return true;
    }
    if (word.empty() || stop + 1 >= text.size() || !is_gap(text[stop + 1]) ||
        !surely_comes_off(after, word)) {
      return false;
    }
    const std::string_view mark = text.substr(stop, 1);
    append(tokens, word, hash, word.size(), true, false);
    append(tokens, mark, hash_text(mark), 1, false, true);
    at = stop + 2;
    return true;
  }
}

// Takes the first token off a piece of unspaced text: two Chinese or Japanese letters, four of
// another such script, a punctuation mark outside ASCII, or all that comes before one of those.
std::string_view take_unspaced_token(std::string_view& piece) {
  constexpr char32_t kFirstOfEastAsia = 0x3000;
  const auto cuts = [](char32_t own) { return own >= 0x80 && is(own, kUnspaced | kPunctuation); };
  std::size_t stop = 0;
  const char32_t first = read_code(piece, stop);
  int letters_left = !is(first, kUnspaced) ? 0 : first >= kFirstOfEastAsia ? 1 : 3;
  for (std::size_t next = stop; stop < piece.size(); stop = next) {
    const char32_t code = read_code(piece, next);
    if (is(code, kMark)) continue;
    if (cuts(first) ? !is(code, kUnspaced) || letters_left-- == 0 : cuts(code)) break;
  }
  const std::string_view token = piece.substr(0, stop);
  piece.remove_prefix(stop);
  return token;
}

}  // namespace

void split_tokens(std::string_view text, bool is_unspaced, Tokens& tokens) {
  tokens.clear();
  PieceSplitter splitter(tokens);
  for (std::size_t at = 0; at < text.size();) {
    if (read_plain_word(text, at, tokens)) continue;
    std::string_view piece = next_unspaced(text, at);
    if (!is_unspaced) splitter.split(piece);
    while (is_unspaced && !piece.empty()) splitter.split(take_unspaced_token(piece));
  }
}

std::size_t count_sentences(const Tokens& tokens) {
  std::size_t count = !tokens.empty();
  bool has_ended = false;
  for (const Token& token : tokens) {
    if (token.characters == 1 && is(last_code(token.text), kSentenceEnd)) {
      has_ended = true;
    } else if (has_ended && !token.is_only_marks) {
      ++count;
      has_ended = false;
    }
  }
  return count;
}

}  // namespace seqassets::text
