#include "words.h"

#include <array>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "ascii.h"
#include "unicode.h"

namespace seqassets::text {
namespace {

constexpr std::size_t kBlockBytes = 64, kShortWordBytes = 16;

// One wide product mixes sixteen bytes well enough, because every n-gram is mixed again.
Hash add_sixteen(Hash hash, std::uint64_t low, std::uint64_t high) {
  __extension__ using Wide = unsigned __int128;
  const Wide product = Wide{hash ^ low ^ kGoldenRatio} * (high ^ mix(1));
  return static_cast<Hash>(product) ^ static_cast<Hash>(product >> 64);
}

// Reads any text, a character at a time.
[[gnu::noinline]] void hash_unicode_words(std::string_view text, std::string& word,
                                          Hashes& hashes) {
  const auto end_word = [&] {
    if (!word.empty()) hashes.push_back(hash_word(word));
    word.clear();
  };
  for (std::size_t at = 0; at < text.size();) {
    const char32_t code = read_code(text, at);
    if (!is(code, kLetter | kDigit) || is(code, kUnspaced)) end_word();
    if (is(code, kLetter | kDigit)) append_code(to_lower(code), word);
    if (is(code, kUnspaced)) end_word();
  }
  end_word();
}

// A bit for each byte of a block that may be part of a word: all but ASCII's spaces and marks, and
// the curly quotes and dashes that are so common in prose.
std::uint64_t mark_word_bytes(const char* block) {
  std::uint64_t alphanumeric = 0, unicode = 0;
#ifdef __SSE2__
  for (std::size_t n = 0; n < kBlockBytes; n += 16) {
    const auto between = [](__m128i bytes, char before, char after) {
      return _mm_and_si128(_mm_cmpgt_epi8(bytes, _mm_set1_epi8(before)),
                           _mm_cmplt_epi8(bytes, _mm_set1_epi8(after)));
    };
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(block + n));
    const __m128i letters = between(_mm_or_si128(bytes, _mm_set1_epi8(0x20)), 'a' - 1, 'z' + 1);
    const __m128i either = _mm_or_si128(letters, between(bytes, '0' - 1, '9' + 1));
    alphanumeric |= static_cast<std::uint64_t>(_mm_movemask_epi8(either)) << n;
    unicode |= static_cast<std::uint64_t>(_mm_movemask_epi8(bytes)) << n;
  }
#else
  for (std::size_t n = 0; n < kBlockBytes; n += 8) {
    const std::uint64_t bytes = load_eight({block, kBlockBytes}, n);
    alphanumeric |= ascii::gather(ascii::letters(bytes) | ascii::digits(bytes)) << n;
    unicode |= ascii::gather(bytes & ascii::kTopBits) << n;
  }
#endif
  // U+2000 to U+203F, which start with these two bytes, have no letter or digit among them.
  for (std::uint64_t left = unicode & unicode >> 1 & unicode >> 2; left; left &= left - 1) {
    const int at = std::countr_zero(left);
    if (block[at] == '\xe2' && block[at + 1] == '\x80' && is_continuation(block[at + 2])) {
      unicode &= ~(std::uint64_t{7} << at);
    }
  }
  return alphanumeric | unicode;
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

// Finds the runs of marked bytes a block at a time. Nearly every run is one short ASCII word, which
// is hashed with no loop. The others are read again, as Unicode.
void hash_text_words(std::string_view text, Hashes& hashes) {
  // The zeros end the last run, and let every load be a whole one.
  std::string padded, scratch;
  padded.reserve(text.size() + kBlockBytes);
  padded.append(text).append(kBlockBytes, '\0');
  const char* const bytes = padded.data();
  std::size_t start = 0;
  bool is_open = false;
  for (std::size_t block = 0; block <= text.size(); block += kBlockBytes) {
    const auto take_first = [block](std::uint64_t& bits) {
      const auto place = static_cast<std::size_t>(std::countr_zero(bits));
      bits &= bits - 1;
      return block + place;
    };
    const std::uint64_t marked = mark_word_bytes(bytes + block), follows = marked << 1 | is_open;
    std::uint64_t starts = marked & ~follows, stops = ~marked & follows;
    // A run that began in an earlier block ends at the first stop.
    if (!is_open) start = take_first(starts);
    for (; stops; start = take_first(starts)) {
      const std::size_t length = take_first(stops) - start;
      std::uint64_t halves[2];
      std::memcpy(halves, bytes + start, sizeof halves);
      const auto& own = kOwnBits[std::min(length, kShortWordBytes)];
      const std::uint64_t low = (halves[0] | ascii::kSmallBits) & own[0];
      const std::uint64_t high = (halves[1] | ascii::kSmallBits) & own[1];
      if (length > kShortWordBytes || ((low | high) & ascii::kTopBits)) [[unlikely]] {
        hash_unicode_words(text.substr(start, length), scratch, hashes);
      } else {
        hashes.push_back(add_sixteen(0, low, high));
      }
    }
    is_open = marked >> 63;
  }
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

void hash_words(const Row& row, Hashes& hashes) {
  hashes.clear();
  if (row.encoding.is_text) {
    hash_text_words(row.bytes, hashes);
  } else {
    hash_ids(row, hashes);
  }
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
