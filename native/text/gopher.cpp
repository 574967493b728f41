// The quality filter in appendix A of Rae et al. 2021, "Scaling Language Models".
#include <algorithm>

#include "lines.h"
#include "quality.h"

namespace seqassets::text {
namespace {

// How many of the stop words occur. It stops counting once there are enough.
double count_stop_words(const Tokens& tokens, const std::vector<std::string>& stop_words,
                        double enough) {
  double count = 0;
  for (const std::string& word : stop_words) {
    if (count >= enough) break;
    count += std::ranges::find(tokens, hash_text(word), &Token::hash) != tokens.end();
  }
  return count;
}

}  // namespace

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
  figure = count_stop_words(tokens, stop_words, min_stop_words.value_or(0));
  return at_least(min_stop_words, figure, "gopher_enough_stop_words");
}

}  // namespace seqassets::text
