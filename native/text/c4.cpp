// Section 2.2 of Raffel et al. 2020, "Exploring the Limits of Transfer Learning".
#include <algorithm>

#include "lines.h"
#include "quality.h"
#include "unicode.h"

namespace seqassets::text {
namespace {

// The length of the [12], [edit] or [citation needed] at the start, which must be a bracket.
std::size_t citation_length(std::string_view text) {
  for (const std::string_view known : {"[edit]", "[citation needed]"}) {
    if (text.starts_with(known)) return known.size();
  }
  const std::size_t stop = text.find_first_not_of("0123456789", 1);
  return stop != text.npos && text[stop] == ']' ? stop + 1 : 0;
}

void remove_citations(std::string_view line, std::string& result) {
  result.clear();
  for (std::size_t at; (at = line.find('[')) != line.npos;) {
    const std::size_t length = citation_length(line.substr(at));
    result += line.substr(0, length ? at : at + 1);
    line.remove_prefix(at + std::max<std::size_t>(length, 1));
  }
  result += line;
}

bool has_longer_word(std::string_view line, double limit) {
  if (static_cast<double>(line.size()) <= limit) return false;
  const auto reach = static_cast<std::size_t>(std::max(limit, 0.0));
  for (std::size_t at = 0; at < line.size();) {
    // The words before a space that is within reach are all short enough.
    if (const std::size_t space = line.substr(at, reach).rfind(' '); space != line.npos) {
      at += space + 1;
      continue;
    }
    const std::string_view word = next_unspaced(line, at);
    if (static_cast<double>(word.size()) <= limit) continue;
    if (static_cast<double>(count_characters(word)) > limit) return true;
  }
  return false;
}

bool has_words(std::string_view line, double least, bool is_unspaced, Tokens& tokens) {
  if (is_unspaced) {
    split_tokens(line, true, tokens);
    return static_cast<double>(std::ranges::count(tokens, false, &Token::is_only_marks)) >= least;
  }
  std::size_t at = 0;
  for (double count = 0; count < least; ++count) {
    if (next_unspaced(line, at).empty()) return false;
  }
  return true;
}

bool ends_like_a_sentence(std::string_view line) {
  constexpr std::string_view kEnds = ".?!\"'";
  if (line.empty() || line.ends_with("...")) return false;
  return kEnds.find(line.back()) != kEnds.npos || is(last_code(line), kSentenceEnd);
}

bool is_about_policy(std::string_view lowered) {
  constexpr std::string_view kOfCookies[] = {"cookie policy", "uses cookies", "use of cookies",
                                             "use cookies"};
  const auto has = [&](std::string_view phrase) { return contains(lowered, phrase); };
  return has("terms of use") || has("privacy policy") ||
         (has("cookie") && std::ranges::any_of(kOfCookies, has));
}

void lower_ascii(std::string_view line, std::string& lowered) {
  lowered.resize(line.size());
  std::ranges::transform(line, lowered.begin(), [](char byte) {
    return byte >= 'A' && byte <= 'Z' ? static_cast<char>(byte | 0x20) : byte;
  });
}

}  // namespace

Verdict C4::judge(Page& page) const {
  std::string kept, uncited, lowered;
  kept.reserve(page.text().size() + 1);
  Tokens tokens;
  double sentences = 0;
  for (std::string_view line : split_lines(page.text())) {
    line = strip(line);
    if (max_word_length && has_longer_word(line, *max_word_length)) continue;
    if (min_line_words && !has_words(line, *min_line_words, page.is_unspaced(), tokens)) continue;
    if (citations) {
      remove_citations(line, uncited);
      line = uncited;
    }
    if (end_punctuation && !ends_like_a_sentence(line)) continue;
    lower_ascii(line, lowered);
    if (lorem_ipsum && contains(lowered, "lorem ipsum"))
      return BrokenRule{"lorem_ipsum", std::string(line)};
    if (javascript && contains(lowered, "javascript")) continue;
    if (curly_bracket && line.find('{') != line.npos)
      return BrokenRule{"curly_bracket", std::string(line)};
    if (policy && is_about_policy(lowered)) continue;
    if (sentences < min_sentences.value_or(0)) {
      split_tokens(line, page.is_unspaced(), tokens);
      sentences += static_cast<double>(count_sentences(tokens));
    }
    kept.append(line).push_back('\n');
  }
  if (auto broken = at_least(min_sentences, sentences, "too_few_sentences")) return broken;
  page.replace(std::string(strip(kept)));
  return std::nullopt;
}

}  // namespace seqassets::text
