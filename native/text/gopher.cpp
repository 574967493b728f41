// The quality filter in appendix A of Rae et al. 2021, "Scaling Language Models".
#include <algorithm>

#include "lines.h"
#include "quality.h"

namespace seqassets::text {
namespace {

// How many of the stop words occur. It stops counting once there are enough.
std::size_t count_stop_words(const Gopher& rules, Page& page) {
  Hashes found;
  const auto has_enough = [&] {
    return static_cast<double>(found.size()) >= rules.min_stop_words.value_or(0);
  };
  if (rules.joined_stop_words) {
    for (const std::string& word : rules.stop_words) {
      if (has_enough()) break;
      if (page.text().find(word) != word.npos) found.push_back(hash_text(word));
    }
    return found.size();
  }
  for (const Token& token : page.tokens()) {
    if (has_enough()) break;
    const bool is_stop_word = std::ranges::binary_search(rules.stop_hashes, token.hash);
    if (is_stop_word && !std::ranges::count(found, token.hash)) found.push_back(token.hash);
  }
  return found.size();
}

}  // namespace

Hashes sorted_hashes(const std::vector<std::string>& words) {
  Hashes hashes;
  for (const std::string& word : words) hashes.push_back(hash_text(word));
  std::ranges::sort(hashes);
  return hashes;
}

Verdict Gopher::judge(Page& page) const {
  const std::string_view text = page.text();
  const Tokens& tokens = page.tokens();
  std::size_t words = 0, word_characters = 0, alphabetic = 0;
  for (const Token& token : tokens) {
    words += !token.is_only_marks;
    word_characters += token.is_only_marks ? 0 : token.characters;
    alphabetic += token.has_letter;
  }
  double figure = static_cast<double>(words);
  if (auto broken = at_least(min_words, figure, "gopher_short_doc")) return broken;
  if (auto broken = at_most(max_words, figure, "gopher_long_doc")) return broken;
  figure = ratio(word_characters, words);
  if (auto broken = at_least(min_word_length, figure, "gopher_below_avg_threshold")) return broken;
  if (auto broken = at_most(max_word_length, figure, "gopher_above_avg_threshold")) return broken;

  figure = ratio(count_occurrences(text, "#"), tokens.size());
  if (auto broken = at_most(max_hashes, figure, "gopher_too_many_hashes")) return broken;
  figure = ratio(count_occurrences(text, "...") + count_occurrences(text, "…"), tokens.size());
  if (auto broken = at_most(max_ellipses, figure, "gopher_too_many_ellipsis")) return broken;

  const Pieces lines = split_lines(text);
  std::size_t bullets = 0, cut_short = 0;
  for (std::string_view line : lines) {
    line = strip(line);
    bullets += line.starts_with("•") || line.starts_with('-');
    cut_short += line.ends_with("...") || line.ends_with("…");
  }
  figure = ratio(bullets, lines.size());
  if (auto broken = at_most(max_bullet_lines, figure, "gopher_too_many_bullets")) return broken;
  figure = ratio(cut_short, lines.size());
  if (auto broken = at_most(max_ellipsis_lines, figure, "gopher_too_many_end_ellipsis"))
    return broken;

  figure = ratio(alphabetic, tokens.size());
  if (auto broken = at_least(min_alphabetic_words, figure, "gopher_below_alpha_threshold"))
    return broken;
  figure = static_cast<double>(count_stop_words(*this, page));
  return at_least(min_stop_words, figure, "gopher_enough_stop_words");
}

}  // namespace seqassets::text
