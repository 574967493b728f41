// The line edits of RefinedWeb, with the values that DCLM-Baseline gives them (Li et al. 2024,
// "DataComp-LM").
#include <algorithm>
#include <utility>

#include "lines.h"
#include "quality.h"
#include "unicode.h"

namespace seqassets::text {
namespace {

// A longer line is prose, and keeps its phrases.
constexpr double kMostWordsOfBoilerplate = 10;

// Removes characters from the start of the text while they are, or are not, letters and digits.
void skip_while(std::string_view& text, bool is_word) {
  for (std::size_t next = 0; !text.empty(); next = 0) {
    if (is(read_code(text, next), kLetter | kDigit) != is_word) return;
    text.remove_prefix(next);
  }
}

// Such as "3 likes" or "(1.2k views)".
bool is_counter(std::string_view lowered) {
  constexpr std::string_view kCounted[] = {"bookmarks", "comments", "downloads", "downvotes",
                                           "followers", "likes",    "quotes",    "reposts",
                                           "retweets",  "shares",   "upvotes",   "views"};
  skip_while(lowered, false);
  const std::size_t digits = lowered.find_first_not_of("0123456789,.");
  if (digits == 0 || digits == lowered.npos) return false;
  const bool has_unit = std::string_view("kmb").find(lowered[digits]) != lowered.npos;
  lowered.remove_prefix(digits + has_unit);
  const std::string_view noun = strip(lowered);
  if (noun.data() == lowered.data()) return false;
  std::string_view rest = noun;
  skip_while(rest, true);
  const std::string_view word = noun.substr(0, noun.size() - rest.size());
  skip_while(rest, false);
  return rest.empty() && std::ranges::find(kCounted, word) != std::end(kCounted);
}

// Cuts the phrases of menus and shops from a line, each with one space, and gives their number.
std::size_t remove_phrases(std::string& line, std::string& lowered) {
  std::size_t count = 0;
  const auto cut = [&](std::size_t at, std::size_t size) {
    line.erase(at, size);
    lowered.erase(at, size);
    ++count;
  };
  const auto cut_with_space_before = [&](std::size_t at, std::size_t size) {
    const bool has_space = at > 0 && line[at - 1] == ' ';
    cut(at - has_space, size + has_space);
  };
  constexpr std::string_view kAnywhere = "items in cart", kAtStart = "sign-in";
  for (std::size_t at; (at = lowered.find(kAnywhere)) != lowered.npos;)
    cut_with_space_before(at, kAnywhere.size());
  for (const std::string_view end : {"read more...", "read more…"}) {
    if (lowered.ends_with(end)) cut_with_space_before(line.size() - end.size(), end.size());
  }
  if (lowered.starts_with(kAtStart)) cut(0, kAtStart.size() + (line[kAtStart.size()] == ' '));
  return count;
}

}  // namespace

std::string_view Dclm::reason_to_remove(std::string_view line, std::string_view lowered,
                                        Page& page) const {
  std::size_t characters = 0, capitals = 0, digits = 0;
  for (std::size_t at = 0; at < line.size(); ++characters) {
    const char32_t code = read_code(line, at);
    capitals += is(code, kCapital);
    digits += is(code, kDigit);
  }
  if (max_uppercase && ratio(capitals, characters) > *max_uppercase) return "dclm_uppercase";
  if (numeric && digits == characters) return "dclm_numeric";
  if (counters && is_counter(lowered)) return "dclm_counter";
  if (!min_line_words || page.has_words(line, *min_line_words)) return {};
  return strip(line).empty() ? "dclm_blank_line" : "dclm_short_line";
}

Verdict Dclm::judge(Page& page) const {
  const std::string_view text = page.text();
  std::string kept, shortened, lowered;
  bool follows_empty = false;
  for (std::size_t start = 0, stop = 0; start <= text.size(); start = stop + 1) {
    stop = std::min(text.find('\n', start), text.size());
    std::string_view line = text.substr(start, stop - start);
    if (std::exchange(follows_empty, line.empty()) && line.empty()) {
      page.count_edit("dclm_blank_line");
      continue;
    }
    lower_ascii(line, lowered);
    if (const auto kind = line.empty() ? "" : reason_to_remove(line, lowered, page); kind != "") {
      page.count_edit(kind);
      continue;
    }
    if (phrases && !page.has_words(line, kMostWordsOfBoilerplate + 1)) {
      shortened = line;
      const std::size_t count = remove_phrases(shortened, lowered);
      page.count_edit("dclm_phrase", count);
      if (count && strip(shortened).empty()) continue;
      line = shortened;
    }
    kept.append(line).push_back('\n');
  }
  const std::string_view stripped = strip(kept);
  page.count_edit("dclm_space", stripped.size() + 1 < kept.size());
  if (stripped == text) return std::nullopt;

  const std::size_t before = count_words(page.tokens());
  page.replace(std::string(stripped));
  const std::size_t after = std::min(count_words(page.tokens()), before);
  return at_most(max_removed_words, ratio(before - after, before), "dclm_removed_words");
}

}  // namespace seqassets::text
