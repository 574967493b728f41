// Made-up texts go through a word cache, and must get the ids that their words get one by one.
// They are also cut into passages, which must fit and leave out only spaces.
#include "passages.h"
#include "seeded.h"
#include "word_cache.h"

namespace seqassets::tokens {
namespace {

using fuzz::between, fuzz::one_in, fuzz::require;

// A word has from none to ten ids, which depend on all of its bytes.
void append_ids(std::string_view word, std::vector<Id>& ids) {
  const std::size_t hash = std::hash<std::string_view>{}(word);
  for (std::size_t n = 0; n < hash % 11; ++n) ids.push_back(static_cast<Id>(hash >> n));
}

void check_passages() {
  static constexpr std::string_view kPieces[] = {
      "a", "Mr", " ", " ", "\n", ".", "\"", "é", "\u0301", "\u3002", "aaaaaaaaaaaaaaaa"};
  std::string made;
  std::vector<std::int64_t> starts{0}, tokens{0};
  for (std::size_t pieces = between(0, 200); pieces; --pieces) {
    made += kPieces[between(0, std::size(kPieces) - 1)];
    if (pieces > 1 && !one_in(5)) continue;
    starts.push_back(std::ssize(made));
    tokens.push_back(tokens.back() + static_cast<std::int64_t>(between(0, 9)));
  }
  const std::vector<char> bytes(made.begin(), made.end());
  const std::int64_t offsets[] = {0, std::ssize(bytes)};
  const std::size_t size = between(3, 80);
  Cutting cutting{
      static_cast<std::int64_t>(size), static_cast<std::int64_t>(between(0, size - 1)), {}, {}};
  if (one_in(2)) {
    // Whatever the estimates say, a byte is a token.
    cutting.words = {starts, tokens};
    cutting.excess = [&](std::int64_t start, std::int64_t stop) {
      return stop - start - cutting.size;
    };
  }
  std::int64_t covered = 0;
  for (const Passage& each : cut_passages({{bytes.data(), bytes.size()}, offsets}, cutting)) {
    const auto length = cutting.excess ? each.stop_byte - each.first_byte : each.end - each.start;
    require(length > 0 && length <= cutting.size, "a passage fits");
    require(each.stop_byte > covered, "a passage has something new");
    std::fill(made.begin() + each.first_byte, made.begin() + (covered = each.stop_byte), ' ');
  }
  require(made.find_first_not_of(" \n") == made.npos, "only spaces are left out");
}

void check_batch(WordCache& cache) {
  static constexpr std::string_view kPieces[] = {"a", "b",    " ",    " ",       "\n",
                                                 "é", "\x80", "\xe2", {"\0", 1}, "aaaaaaa"};
  // The bytes end with the last text, so that the sanitizers see a read beyond it.
  std::string made;
  std::vector<std::int64_t> offsets{0}, expected_offsets{0};
  std::vector<Id> expected;
  const std::size_t longest = one_in(300) ? 200'000 : one_in(4) ? 1000 : 30;
  for (std::size_t rows = between(0, 6); rows; --rows) {
    std::string word;
    for (std::size_t pieces = between(0, longest); pieces; --pieces) {
      const std::string_view piece = kPieces[between(0, std::size(kPieces) - 1)];
      const bool is_space = piece == " " || (piece == "\n" && cache.cuts().at_line_breaks);
      if (is_space && (word.ends_with("a") || word.ends_with("é"))) {
        append_ids(word, expected);
        word.clear();
      }
      word += piece;
      made += piece;
    }
    if (!word.empty()) append_ids(word, expected);
    offsets.push_back(std::ssize(made));
    expected_offsets.push_back(std::ssize(expected));
  }
  const std::vector<char> bytes(made.begin(), made.end());
  const Texts texts{{bytes.data(), bytes.size()}, offsets};
  require(cache.cuts().word_offsets(texts).back() == offsets.back(), "words add up to the texts");

  const bool by_word = one_in(3);
  if (by_word) {
    const auto edges = cache.cuts().word_offsets(texts);
    std::vector<Id> ids;
    expected_offsets = {0};
    for (std::size_t n = 1; n < edges.size(); ++n) {
      append_ids({bytes.data() + edges[n - 1], bytes.data() + edges[n]}, ids);
      expected_offsets.push_back(std::ssize(ids));
    }
  }
  std::vector<Id> new_ids;
  std::vector<std::int64_t> new_offsets{0};
  for (const std::string_view word : cache.look_up(texts, between(0, 3), by_word)) {
    append_ids(word, new_ids);
    new_offsets.push_back(std::ssize(new_ids));
  }
  if (one_in(10)) return;  // The tokenizer failed.
  require(cache.learn(new_ids, new_offsets) == expected_offsets, "each text has its own ids");
  std::vector<Id> ids(expected.size());
  cache.write(ids.data());
  require(ids == expected, "the ids are those of the words");
}

}  // namespace
}  // namespace seqassets::tokens

void seqassets::fuzz::run_case() {
  tokens::Cuts cuts{std::vector<std::uint8_t>(0x100), one_in(2)};
  cuts.ends_word[U'a'] = cuts.ends_word[U'é'] = 1;
  tokens::WordCache cache(cuts, between(0, 100'000));
  for (int batch = 0; batch < 4; ++batch) tokens::check_batch(cache);
  for (int text = 0; text < 20; ++text) tokens::check_passages();
}
