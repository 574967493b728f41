#include "words.h"

#include <array>
#include <numeric>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "ascii.h"
#include "folding.h"
#include "lines.h"
#include "unicode.h"

namespace seqassets::text {
namespace {

constexpr std::size_t kBlockBytes = 64, kShortWordBytes = 16;

// A row without spaces is a sequence if it has so many letters in one run.
constexpr std::size_t kSequenceLetters = 30;
// The k-mers must be so long that unrelated sequences share few, even as long as a chromosome.
constexpr std::size_t kProteinKmer = 4, kNucleotideKmer = 12;

// One wide product mixes sixteen bytes well enough, because every n-gram is mixed again.
Hash add_sixteen(Hash hash, std::uint64_t low, std::uint64_t high) {
  __extension__ using Wide = unsigned __int128;
  const Wide product = Wide{hash ^ low ^ kGoldenRatio} * (high ^ mix(1));
  return static_cast<Hash>(product) ^ static_cast<Hash>(product >> 64);
}

// The byte at `at`, or 0 beyond either end.
char byte_at(std::string_view text, std::size_t at) { return at < text.size() ? text[at] : '\0'; }

bool is_ascii_letter(char byte) { return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z'; }
bool is_letter(char byte) { return is_ascii_letter(byte) || (byte & 0x80); }
bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool is_among(char byte, std::string_view set) { return std::ranges::count(set, byte) > 0; }
// Folding has made spaces of curly quotes, and straight ones must count the same.
bool is_gap(char byte) { return is_among(byte, " '\"") || (byte >= '\t' && byte <= '\r'); }

// These give the place of the nearest byte on one side that is no gap. It may lie beyond an end.
std::size_t place_before(std::string_view text, std::size_t at) {
  do --at;
  while (is_gap(byte_at(text, at)));
  return at;
}

std::size_t place_after(std::string_view text, std::size_t at) {
  do ++at;
  while (is_gap(byte_at(text, at)));
  return at;
}

constexpr auto kIsAlwaysOperator = [] {
  std::array<bool, 0x80> found{};
  for (const char sign : std::string_view("+*/=<>^%&|~")) found[sign & 0x7f] = true;
  return found;
}();

// It is one in x-y, 12 - 4 and -total, and not in well-known, e-mail or "so -- they say".
bool is_minus(std::string_view text, std::size_t at) {
  const auto letter = [&](std::size_t place) { return is_letter(byte_at(text, place)); };
  // Up to three dashes in a row may stand for one long one.
  std::size_t first = at, last = at;
  while (last - first < 2 && byte_at(text, last + 1) == '-') ++last;
  while (last - first < 2 && byte_at(text, first - 1) == '-') --first;
  const std::size_t before = place_before(text, first), after = place_after(text, last);
  const bool follows_word = letter(first - 1) || is_digit(byte_at(text, first - 1));
  const bool is_sign = after == last + 1 && !follows_word;
  const bool is_beside_word = letter(after + 1) || (letter(before) && letter(before - 1));
  return is_sign || !letter(after) || !is_beside_word;
}

// Whether the character with a byte at `at` is an operator or a symbol, and no bracket.
bool is_operator_or_symbol(std::string_view text, std::size_t at) {
  if (at >= text.size() || is_among(text[at], "()")) return false;
  if (!(text[at] & 0x80)) return is_operator(text, at);
  while (at > 0 && is_continuation(text[at])) --at;
  return is(read_code(text, at), kSymbol);
}

// A bit for each byte of a block of folded text.
struct ByteMasks {
  std::uint64_t in_word = 0;
  // It leaves out the full stop and the comma, because they are common and never operators.
  std::uint64_t punctuation = 0;
};

// It also makes the block's capitals small.
ByteMasks mask_bytes(char* block) {
  std::uint64_t in_word = 0, visible = 0;
#ifdef __SSE2__
  for (std::size_t n = 0; n < kBlockBytes; n += 16) {
    const auto between = [](__m128i bytes, char before, char after) {
      return _mm_and_si128(_mm_cmpgt_epi8(bytes, _mm_set1_epi8(before)),
                           _mm_cmplt_epi8(bytes, _mm_set1_epi8(after)));
    };
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(block + n));
    const __m128i letters = between(_mm_or_si128(bytes, _mm_set1_epi8(0x20)), 'a' - 1, 'z' + 1);
    const __m128i either = _mm_or_si128(letters, between(bytes, '0' - 1, '9' + 1));
    const __m128i stops = _mm_cmpeq_epi8(_mm_or_si128(bytes, _mm_set1_epi8(2)), _mm_set1_epi8('.'));
    const __m128i others = _mm_andnot_si128(stops, _mm_cmpgt_epi8(bytes, _mm_set1_epi8(' ')));
    const __m128i small = _mm_or_si128(bytes, _mm_and_si128(letters, _mm_set1_epi8(0x20)));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(block + n), small);
    in_word |= static_cast<std::uint64_t>(_mm_movemask_epi8(_mm_or_si128(either, bytes))) << n;
    visible |= static_cast<std::uint64_t>(_mm_movemask_epi8(others)) << n;
  }
#else
  for (std::size_t n = 0; n < kBlockBytes; n += 8) {
    const std::uint64_t bytes = load_eight({block, kBlockBytes}, n);
    const std::uint64_t unicode = bytes & ascii::kTopBits;
    const std::uint64_t stops = ascii::between(bytes | 2 * ascii::kEachByte, '.', '.');
    const std::uint64_t small = bytes | ascii::letters(bytes) >> 2;
    std::memcpy(block + n, &small, sizeof small);
    in_word |= ascii::gather(ascii::letters(bytes) | ascii::digits(bytes) | unicode) << n;
    visible |= ascii::gather(ascii::between(bytes, '!', '~') & ~stops) << n;
  }
#endif
  return {in_word, visible & ~in_word};
}

// By a short word's length, which bits of the sixteen bytes at its start are its own.
constexpr auto kOwnBits = [] {
  std::array<std::array<std::uint64_t, 2>, kShortWordBytes + 1> bits{};
  for (std::size_t length = 0; length < bits.size(); ++length) {
    const std::size_t in_low = std::min<std::size_t>(length, 8);
    bits[length] = {ascii::first(UINT64_MAX, in_low), ascii::first(UINT64_MAX, length - in_low)};
  }
  return bits;
}();

// Adds at most sixteen bytes of a word to its hash. All sixteen must be readable.
Hash add_bytes(Hash hash, const char* bytes, std::size_t length) {
  std::uint64_t halves[2];
  std::memcpy(halves, bytes, sizeof halves);
  const auto& own = kOwnBits[std::min(length, kShortWordBytes)];
  return add_sixteen(hash, halves[0] & own[0], halves[1] & own[1]);
}

// Case and brackets matter in a SMILES: c1ccccc1 is benzene, and C1CCCCC1 is cyclohexane.
bool is_smiles(std::string_view text) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '[') {
      at = text.find_first_of("] ", at);
      if (byte_at(text, at) != ']') return false;
    } else if (text.substr(at).starts_with("Cl") || text.substr(at).starts_with("Br")) {
      ++at;
    } else if (!is_digit(text[at]) && !is_among(text[at], "CcNnOoSsPpBFI()=#-/\\.%*:")) {
      return false;
    }
  }
  return text.find_first_of("Cc") != text.npos;
}

// Adds the k-mers of a protein or DNA, which may have gaps and line breaks. False for other text.
bool hash_kmers(std::string_view text, Hashes& hashes) {
  std::size_t run = 0, longest_run = 0;
  for (const char byte : text) {
    if (!is_ascii_letter(byte) && !is_among(byte, "*-.\r\n")) return false;
    run = is_ascii_letter(byte) ? run + 1 : 0;
    longest_run = std::max(longest_run, run);
  }
  if (longest_run < kSequenceLetters) return false;
  std::string letters;
  std::array<std::size_t, 32> counts{};
  for (const char byte : text) {
    if (!is_ascii_letter(byte)) continue;
    letters += static_cast<char>(byte | 0x20);
    ++counts[byte & 0x1f];
  }
  std::ranges::sort(counts);
  const bool is_mostly_five = 10 * std::reduce(counts.end() - 5, counts.end()) > 9 * letters.size();
  const std::size_t k = is_mostly_five ? kNucleotideKmer : kProteinKmer;
  for (std::size_t at = 0; at + k <= letters.size(); ++at) {
    hashes.push_back(hash_word(std::string_view(letters).substr(at, k)));
  }
  return true;
}

void hash_ids(const Row& row, Hashes& hashes) {
  const std::size_t size = row.encoding.item_size, spare_bits = 64 - 8 * size;
  for (std::size_t at = 0; at < row.bytes.size(); at += size) {
    // An id is widened, so that it has one hash in columns of any integer type.
    const std::uint64_t high = load_eight(row.bytes, at) << spare_bits;
    const auto extended = static_cast<std::uint64_t>(static_cast<std::int64_t>(high) >> spare_bits);
    hashes.push_back(extend(0, row.encoding.is_signed ? extended : high >> spare_bits));
  }
}

}  // namespace

Hash hash_word(std::string_view word) {
  Hash hash = 0;
  for (std::size_t at = 0; at < word.size(); at += kShortWordBytes) {
    hash = add_sixteen(hash, load_eight(word, at), load_eight(word, std::min(at + 8, word.size())));
  }
  return hash;
}

bool is_operator(std::string_view text, std::size_t at) {
  const char before = byte_at(text, at - 1), after = byte_at(text, at + 1);
  switch (text[at]) {
    case '-':
      return is_minus(text, at);
    case '!':  // As in a != b and !done.
      return after == '=' ||
             ((is_ascii_letter(after) || after == '(') && !is_letter(before) && !is_digit(before));
    case '#':  // As in C#.
      return is_ascii_letter(before);
    case '(':  // Brackets tell (1 + 2) * 3 from 1 + (2 * 3).
      return is_operator_or_symbol(text, place_before(text, at));
    case ')':
      return is_operator_or_symbol(text, place_after(text, at));
    default:
      return kIsAlwaysOperator[text[at] & 0x7f];
  }
}

// Finds where words start and stop a block at a time. Nearly every word is hashed with no loop.
void hash_text_words(std::string_view text, Hashes& hashes) {
  std::string padded;
  padded.reserve(text.size() + kBlockBytes);
  append_folded(text, padded);
  const std::size_t size = padded.size();
  // The zeros end the last word, and let every load be a whole one.
  char* const bytes = padded.append(kBlockBytes, '\0').data();
  std::size_t start = 0;
  ByteMasks next_masks = mask_bytes(bytes);
  bool was_in_word = false, was_operator = false;
  for (std::size_t block = 0; block <= size; block += kBlockBytes) {
    const auto take_first = [block](std::uint64_t& bits) {
      const auto place = static_cast<std::size_t>(std::countr_zero(bits));
      bits &= bits - 1;
      return block + place;
    };
    auto [in_word, punctuation] = next_masks;
    // A word is slow to load just after its block was written, so the masks run a block ahead.
    if (block + kBlockBytes <= size) next_masks = mask_bytes(bytes + block + kBlockBytes);
    std::uint64_t operators = 0;
    while (punctuation) {
      const std::size_t at = take_first(punctuation);
      operators |= std::uint64_t{is_operator({bytes, size}, at)} << (at - block);
    }
    const std::uint64_t follows_word = in_word << 1 | was_in_word;
    std::uint64_t starts = (in_word & ~follows_word) | operators;
    std::uint64_t stops = (~in_word & follows_word) | operators << 1 | was_operator;
    // A word that began in an earlier block ends at the first stop.
    if (!was_in_word && !was_operator) start = take_first(starts);
    for (; stops; start = take_first(starts)) {
      const std::size_t stop = take_first(stops);
      Hash hash = add_bytes(0, bytes + start, stop - start);
      while ((start += kShortWordBytes) < stop) [[unlikely]] {
        hash = add_bytes(hash, bytes + start, stop - start);
      }
      hashes.push_back(hash);
    }
    was_in_word = in_word >> 63;
    was_operator = operators >> 63;
  }
}

void hash_words(const Row& row, Hashes& hashes) {
  hashes.clear();
  if (!row.encoding.is_text) return hash_ids(row, hashes);
  const std::string_view text = strip(row.bytes);
  if (is_smiles(text)) return hashes.push_back(hash_word(text));
  if (!hash_kmers(text, hashes)) hash_text_words(text, hashes);
}

void join_ngrams(Hashes& hashes, std::size_t length) {
  if (length == 0) throw std::invalid_argument("an n-gram needs a word");
  if (hashes.size() < length) return hashes.clear();
  // The words are the digits of a number, so the next n-gram follows from the last in two steps.
  Hash number = 0, highest_place = 1;
  for (std::size_t n = 0; n + 1 < length; ++n) {
    number = number * kGoldenRatio + hashes[n];
    highest_place *= kGoldenRatio;
  }
  const std::size_t count = hashes.size() - length + 1;
  for (std::size_t n = 0; n < count; ++n) {
    const Hash whole = number * kGoldenRatio + hashes[n + length - 1];
    number = whole - hashes[n] * highest_place;
    hashes[n] = mix(whole);
  }
  hashes.resize(count);
}

void hash_shingles(const Row& row, std::size_t length, Hashes& hashes) {
  hash_words(row, hashes);
  if (!hashes.empty()) join_ngrams(hashes, std::min(length, hashes.size()));
}

}  // namespace seqassets::text
