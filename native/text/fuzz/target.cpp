// Runs all of the module on made-up rows, and compares its fast paths with plain loops.
#include <cctype>
#include <set>

#include "contamination.h"
#include "folding.h"
#include "kernels.h"
#include "lines.h"
#include "made_up_text.h"
#include "near_duplicates.h"
#include "quality.h"
#include "unicode.h"
#include "words.h"

namespace seqassets::text {
namespace {

using fuzz::between, fuzz::one_in, fuzz::require;

void check_words(std::string_view text) {
  std::string folded, word;
  append_folded(text, folded);
  Hashes expected, found;
  for (std::size_t at = 0; at <= folded.size(); ++at) {
    const auto byte = static_cast<unsigned char>(folded[at]);
    if (byte >= 0x80 || std::isalnum(byte)) {
      word += static_cast<char>(std::tolower(byte));
      continue;
    }
    if (!word.empty()) expected.push_back(hash_word(word));
    word.clear();
    if (byte && is_operator(folded, at)) expected.push_back(hash_word(folded.substr(at, 1)));
  }
  hash_text_words(text, found);
  require(found == expected, "words are the same by blocks as by single bytes");
}

void check_tokens(std::string_view text) {
  Tokens tokens;
  split_tokens(text, one_in(2), tokens);
  std::string joined, expected;
  for (const Token& token : tokens) {
    require(token.characters > 0 && token.hash == hash_text(token.text),
            "tokens have their hashes");
    joined += token.text;
  }
  for (std::size_t at = 0, start = 0; at < text.size(); start = at) {
    if (!is(read_code(text, at), kSpace)) expected += text.substr(start, at - start);
  }
  require(joined == expected, "tokens hold all but the spaces");
}

void check_kernels() {
  Hashes shingles(between(0, 40));
  for (Hash& shingle : shingles) shingle = mix(between(0, SIZE_MAX - 1));
  MinHashes expected;
  expected.fill(UINT32_MAX);
  for (std::size_t n = 0; n < kMinHashes; ++n) {
    for (const Hash shingle : shingles) {
      expected[n] =
          std::min(expected[n], kMultipliers[n] * static_cast<std::uint32_t>(shingle >> 32));
    }
  }
  std::string shorter(8u << between(0, 2), 0), longer(shorter.size() << between(0, 2), 0);
  std::set<std::size_t> own, other, either;
  for (const Hash shingle : shingles) {
    std::string& bitmap = one_in(2) ? shorter : longer;
    bitmap[shingle / 8 % bitmap.size()] |= static_cast<char>(1 << shingle % 8);
    (&bitmap == &shorter ? own : other).insert(shingle % (8 * shorter.size()));
    either.insert(shingle % (8 * shorter.size()));
  }
  for (const Kernels& kernels : usable_kernels()) {
    require(kernels.min_hashes(shingles) == expected, "each instruction set gives the MinHashes");
    const BitCounts bits = kernels.compare_bitmaps(shorter, longer);
    require(bits.in_either == either.size() &&
                bits.in_one == 2 * either.size() - own.size() - other.size(),
            "each instruction set counts the bits");
  }
}

double jaccard(const Row& first, const Row& second, std::size_t ngram) {
  Hashes a, b;
  hash_shingles(first, ngram, a);
  hash_shingles(second, ngram, b);
  std::set<Hash> own(a.begin(), a.end()), other(b.begin(), b.end()), either = own;
  either.insert(b.begin(), b.end());
  return ratio(own.size() + other.size() - either.size(), either.size());
}

void check_clusters(NearDuplicateFinder& finder, const Column& rows, const Hashes& bands,
                    std::size_t ngram, double threshold) {
  std::vector<std::size_t> firsts;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    require(finder.join_next(), "a few rows are all compared");
    firsts.push_back(row);
    for (std::size_t other = 0; other < row; ++other) {
      bool shares_band = false;
      for (std::size_t at = 0; at < bands.size(); at += rows.size()) {
        shares_band |= bands[at + row] == bands[at + other];
      }
      if (!shares_band || jaccard(rows[row], rows[other], ngram) < threshold) continue;
      const std::size_t own = firsts[row], theirs = firsts[other];
      std::ranges::replace(firsts, std::max(own, theirs), std::min(own, theirs));
    }
  }
  for (std::size_t row = 0; row < rows.size(); ++row) {
    require(finder.first_of_cluster(row) == firsts[row], "clusters are the connected components");
  }
}

void check_near_duplicates(const Column& rows) {
  const std::size_t ngram = between(1, 4), count = rows.size();
  const double threshold = ratio(between(1, 10), 10);
  const std::size_t band_size = between(1, 8);
  Sketches sketches;
  const Hashes bands = sign(rows, ngram, band_size, &sketches);
  NearDuplicateFinder finder(rows, ngram, band_size, threshold);
  if (one_in(3)) return check_clusters(finder, rows, bands, ngram, threshold);
  std::set<std::size_t> kept;
  for (std::size_t row = 0; row < count; ++row) {
    if (one_in(8)) {
      finder.keep_next();
      kept.insert(row);
      continue;
    }
    if (one_in(8)) {
      const auto [nearest, similarity, is_partial] = finder.nearest_next();
      require(!nearest || kept.contains(*nearest), "the nearest row is a kept row");
      require(!nearest || similarity == jaccard(rows[row], rows[*nearest], ngram),
              "the nearest row's similarity is exact");
      continue;
    }
    const Match match = finder.judge_next();
    for (const std::size_t earlier : kept) {
      const double exact = jaccard(rows[row], rows[earlier], ngram);
      const auto guess = sketches[row].similarity(sketches[earlier], threshold);
      require(guess || exact < threshold, "sketches rule out no pair that is alike");
      require(exact < 1 || match.kept_row, "a copy is found");
      require(match.kept_row != earlier || (exact == match.similarity && exact >= threshold),
              "a match is exact");
    }
    require(!match.kept_row || kept.contains(*match.kept_row), "a match is a kept row");
    if (!match.kept_row) kept.insert(row);
  }
}

void check_contamination(const Column& rows) {
  const std::vector<Overlap> found = BenchmarkIndex(rows, between(1, 6)).overlaps(rows);
  Hashes words;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    hash_words(rows[row], words);
    require(found[row].coverage == (words.empty() ? 0 : 1), "an item with a word is found");
  }
}

void check_quality(const Column& rows) {
  // Most limits are off, so that later rules get their turn.
  const auto limit = [] { return one_in(6) ? Limit(ratio(between(0, 12), 4)) : std::nullopt; };
  const std::vector<RuleSet> all = {
      GopherRepetition{
          limit(), limit(), limit(), limit(), {limit(), limit(), limit(), limit(), limit()}},
      Gopher{limit(),
             limit(),
             limit(),
             limit(),
             limit(),
             limit(),
             limit(),
             limit(),
             limit(),
             limit(),
             {"the", "of", ""},
             one_in(2)},
      C4{limit(), limit(), limit(), one_in(2), one_in(4), one_in(2), one_in(2), one_in(4),
         one_in(4)},
      FineWeb{limit(), limit(), limit(), limit(), between(0, 30)},
      Dclm{limit(), limit(), limit(), one_in(2), one_in(2), !one_in(4)}};
  std::vector<RuleSet> chosen;
  for (std::size_t n = 0; n < 4; ++n) chosen.push_back(all[between(0, 4)]);
  const Judged judged = judge_rows(chosen, rows, one_in(2));
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const auto size = judged.text_offsets[row + 1] - judged.text_offsets[row];
    require(judged.broken_rules[row] >= 0 || (size > 0 && size <= std::ssize(rows[row].bytes)),
            "a page that passes is not empty, and has not grown");
  }
}

void check_damaged_offsets() {
  const std::int64_t starts[] = {-1, 2, 0}, stops[] = {1, 1, 4};
  Column column;
  column.add({"abc", {}, starts, stops});
  for (std::size_t row = 0; row <= column.size(); ++row) {
    try {
      column[row];
      require(false, "damaged offsets are refused");
    } catch (const std::logic_error&) {
    }
  }
}

}  // namespace
}  // namespace seqassets::text

void seqassets::fuzz::run_case() {
  using namespace text;
  const std::string common = made_up_text(80);
  const Encoding integers{false, std::size_t{1} << between(0, 3), one_in(2)};
  MadeUpColumn texts, ids;
  for (std::size_t left = between(1, 6); left > 0; --left) {
    const std::string row = (one_in(4) ? "" : common) + made_up_text(one_in(2) ? 3 : 40);
    texts.add_row(row);
    ids.add_row(row, integers);
    check_words(texts[texts.size() - 1].bytes);
    check_tokens(texts[texts.size() - 1].bytes);
  }
  if (one_in(4)) texts.add_row(std::string(between(0, 40), 'C') + made_up_text(2));
  check_kernels();
  check_near_duplicates(one_in(4) ? ids : texts);
  check_contamination(one_in(4) ? ids : texts);
  check_quality(texts);
  check_damaged_offsets();
}
