// Made-up texts go through a word cache, and must get the ids that their words get one by one.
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

  std::vector<Id> new_ids;
  std::vector<std::int64_t> new_offsets{0};
  for (const std::string_view word : cache.look_up(texts, between(0, 3))) {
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
}
