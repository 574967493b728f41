// Table A1 of Rae et al. 2021, "Scaling Language Models".
#include "lines.h"
#include "quality.h"

namespace seqassets::text {
namespace {

// A page's n-grams that occur more than once, for n = 2, then 3, and so on. Only the start of a
// repeated n-gram can start a longer repeated one, so after 2-grams there is little left to count.
class RepeatedNgrams {
 public:
  explicit RepeatedNgrams(const Tokens& tokens) : tokens_(tokens), ngrams_(tokens.size()) {
    for (std::size_t n = 0; n < tokens.size(); ++n) ngrams_[n] = {tokens[n].hash, n, 0};
  }

  void lengthen() {
    ++length_;
    while (!ngrams_.empty() && ngrams_.back().start + length_ > tokens_.size()) ngrams_.pop_back();
    // The spare room makes it rare that a slot is taken, which the processor cannot foresee.
    set_.reset(2 * ngrams_.size());
    counts_.assign(set_.slot_count(), 0);
    for (Ngram& ngram : ngrams_) {
      ngram.hash = extend(ngram.hash * kGoldenRatio, tokens_[ngram.start + length_ - 1].hash);
      ngram.slot = set_.slot_of(ngram.hash);
      set_.insert_at(ngram.slot, ngram.hash);
      ++counts_[ngram.slot];
    }
    std::size_t repeated = 0;
    for (const Ngram ngram : ngrams_) {
      ngrams_[repeated] = ngram;
      repeated += counts_[ngram.slot] > 1;
    }
    ngrams_.resize(repeated);
  }

  // In all copies of the most frequent n-gram, with a space between its words. The first wins ties.
  std::size_t top_characters() const {
    if (tokens_.size() < length_) return 0;
    std::size_t start = 0, most = 1;
    for (const Ngram& ngram : ngrams_) {
      if (counts_[ngram.slot] <= most) continue;
      start = ngram.start;
      most = counts_[ngram.slot];
    }
    return most * (characters(start) + length_ - 1);
  }

  // In the words of n-grams that came before. No word counts twice.
  std::size_t duplicate_characters() {
    set_.reset(ngrams_.size());
    std::size_t found = 0, next = 0;
    for (const Ngram& ngram : ngrams_) {
      if (ngram.start < next || set_.insert(ngram.hash)) continue;
      found += characters(ngram.start);
      next = ngram.start + length_;
    }
    return found;
  }

 private:
  struct Ngram {
    Hash hash;
    std::size_t start, slot;
  };

  std::size_t characters(std::size_t start) const {
    std::size_t count = 0;
    for (std::size_t n = start; n < start + length_; ++n) count += tokens_[n].characters;
    return count;
  }

  const Tokens& tokens_;
  std::size_t length_ = 1;
  std::vector<Ngram> ngrams_;
  HashSet set_;
  std::vector<std::uint32_t> counts_;
};

constexpr std::string_view kNgramRules[] = {
    "top_2_gram",           "top_3_gram",           "top_4_gram",
    "duplicated_5_n_grams", "duplicated_6_n_grams", "duplicated_7_n_grams",
    "duplicated_8_n_grams", "duplicated_9_n_grams", "duplicated_10_n_grams"};
constexpr std::size_t kTopNgramRules = 3;

}  // namespace

Verdict GopherRepetition::judge(Page& page) const {
  const std::size_t size = count_characters(page.text());

  const Pieces paragraphs = split_at_newlines(strip(page.text()), 2);
  Repeats repeats = find_repeats(paragraphs);
  double share = ratio(repeats.count, paragraphs.size());
  if (auto broken = at_most(max_duplicate_paragraphs, share, "dup_para_frac")) return broken;
  share = ratio(repeats.characters, size);
  if (auto broken = at_most(max_duplicate_paragraph_characters, share, "dup_para_char_frac")) {
    return broken;
  }

  const Pieces lines = split_at_newlines(page.text(), 1);
  repeats = find_repeats(lines);
  share = ratio(repeats.count, lines.size());
  if (auto broken = at_most(max_duplicate_lines, share, "dup_line_frac")) return broken;
  share = ratio(repeats.characters, size);
  if (auto broken = at_most(max_duplicate_line_characters, share, "dup_line_char_frac"))
    return broken;

  RepeatedNgrams ngrams(page.tokens());
  for (std::size_t n = 0; n < max_ngram_characters.size(); ++n) {
    ngrams.lengthen();
    share =
        ratio(n < kTopNgramRules ? ngrams.top_characters() : ngrams.duplicate_characters(), size);
    if (auto broken = at_most(max_ngram_characters[n], share, kNgramRules[n])) return broken;
  }
  return std::nullopt;
}

}  // namespace seqassets::text
