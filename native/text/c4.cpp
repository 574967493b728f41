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

// Gives how many there were.
std::size_t remove_citations(std::string_view line, std::string& result) {
  result.clear();
  std::size_t count = 0;
  for (std::size_t at; (at = line.find('[')) != line.npos;) {
    const std::size_t length = citation_length(line.substr(at));
    count += length > 0;
    result += line.substr(0, length ? at : at + 1);
    line.remove_prefix(at + std::max<std::size_t>(length, 1));
  }
  result += line;
  return count;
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

}  // namespace

Verdict C4::judge(Page& page) const {
  std::string kept, uncited, lowered;
  kept.reserve(page.text().size() + 1);
  Tokens tokens;
  double sentences = 0;
  // Counts the line as an edit of this kind, if it goes.
  const auto goes = [&](bool does, std::string_view kind) {
    page.count_edit(kind, does);
    return does;
  };
  const std::string_view text = page.text();
  for (const std::string_view whole : split_lines(text)) {
    std::string_view line = strip(whole);
    const bool is_trimmed = line.size() < whole.size();
    if (goes(max_word_length && has_longer_word(line, *max_word_length), "c4_long_word")) continue;
    const bool is_short = min_line_words && !page.has_words(line, *min_line_words);
    if (goes(is_short, line.empty() ? "c4_blank_line" : "c4_short_line")) continue;
    std::size_t cited = 0;
    if (citations) {
      cited = remove_citations(line, uncited);
      line = uncited;
    }
    if (goes(end_punctuation && !ends_like_a_sentence(line), "c4_end_punctuation")) continue;
    lower_ascii(line, lowered);
    if (lorem_ipsum && contains(lowered, "lorem ipsum"))
      return BrokenRule{"lorem_ipsum", std::string(line)};
    if (goes(javascript && contains(lowered, "javascript"), "c4_javascript")) continue;
    if (curly_bracket && line.find('{') != line.npos)
      return BrokenRule{"curly_bracket", std::string(line)};
    if (goes(policy && is_about_policy(lowered), "c4_policy")) continue;
    if (sentences < min_sentences.value_or(0)) {
      split_tokens(line, page.is_unspaced(), tokens);
      sentences += static_cast<double>(count_sentences(tokens));
    }
    kept.append(line).push_back('\n');
    // A line also changes if it ended in a rarer break than \n, or if the page ended in any.
    const auto start = static_cast<std::size_t>(whole.data() - text.data());
    const std::string_view rest = text.substr(start + whole.size());
    const bool has_other_end = !rest.empty() && (rest[0] != '\n' || rest.size() == 1);
    page.count_edit("c4_space", is_trimmed || has_other_end);
    page.count_edit("c4_citation", cited);
  }
  if (auto broken = at_least(min_sentences, sentences, "too_few_sentences")) return broken;
  const std::string_view stripped = strip(kept);
  page.count_edit("c4_space", stripped.size() + 1 < kept.size());
  page.replace(std::string(stripped));
  return std::nullopt;
}

}  // namespace seqassets::text
