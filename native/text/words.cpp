#include "words.h"

#include "ascii.h"
#include "unicode.h"

namespace seqassets::text {
namespace {

// Reads the word at `at` a character at a time, or passes one character that is part of none.
void read_any_word(std::string_view text, std::size_t& at, std::string& word, Hashes& hashes) {
  word.clear();
  while (at < text.size()) {
    const std::size_t start = at;
    const char32_t code = read_code(text, at);
    if (!is(code, kLetter | kDigit)) break;
    if (is(code, kUnspaced) && !word.empty()) {
      at = start;
      break;
    }
    append_code(to_lower(code), word);
    if (is(code, kUnspaced)) break;
  }
  if (!word.empty()) hashes.push_back(hash_text(word));
}

// Reads the word at `at` eight bytes at a time, to the same hash. It gives up, and leaves `at`
// as it is, if the word may go on with a character that is not ASCII.
bool read_ascii_word(std::string_view text, std::size_t& at, Hashes& hashes) {
  Hash hash = 0;
  for (std::size_t next = at;; next += 8) {
    const std::uint64_t bytes = load_eight(text, next);
    const std::size_t length = ascii::leading(ascii::letters(bytes) | ascii::digits(bytes));
    hash = extend(hash, ascii::first(bytes | ascii::kSmallBits, length));
    if (length == 8) continue;
    if (bytes >> 8 * length & 0x80) return false;
    if (next + length > at) hashes.push_back(hash);
    at = next + length + 1;
    return true;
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

void hash_words(const Row& row, Hashes& hashes) {
  hashes.clear();
  if (!row.encoding.is_text) return hash_ids(row, hashes);
  std::string word;
  for (std::size_t at = 0; at < row.bytes.size();) {
    if (!read_ascii_word(row.bytes, at, hashes)) read_any_word(row.bytes, at, word, hashes);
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
