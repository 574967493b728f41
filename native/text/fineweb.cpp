// The filters that Penedo et al. 2024, "The FineWeb Datasets", add to those of Gopher and C4.
#include "lines.h"
#include "quality.h"
#include "unicode.h"

namespace seqassets::text {

Verdict FineWeb::judge(Page& page) const {
  const std::string_view text = page.text();
  Pieces lines = split_at_newlines(text, 1);
  std::erase_if(lines, [](std::string_view line) { return strip(line).empty(); });
  if (lines.empty()) return BrokenRule{"empty", ""};

  std::size_t punctuated = 0, short_lines = 0;
  for (const std::string_view line : lines) {
    punctuated += is(last_code(line), kSentenceEnd);
    short_lines += count_characters(line) <= short_line_length;
  }
  double share = ratio(punctuated, lines.size());
  if (auto broken = at_least(min_punctuated_lines, share, "line_punct_ratio")) return broken;
  share = ratio(short_lines, lines.size());
  if (auto broken = at_most(max_short_lines, share, "short_line_ratio")) return broken;

  const std::size_t newlines = count_occurrences(text, "\n");
  share = ratio(find_repeats(lines).characters, count_characters(text) - newlines);
  if (auto broken = at_most(max_duplicate_line_characters, share, "char_dup_ratio")) return broken;

  // There are at least as many tokens as pieces between spaces, so most pages need no splitting.
  if (!max_newlines) return std::nullopt;
  for (std::size_t at = 0, pieces = 1; !next_unspaced(text, at).empty(); ++pieces) {
    if (ratio(newlines, pieces) <= *max_newlines) return std::nullopt;
  }
  return at_most(max_newlines, ratio(newlines, page.tokens().size()), "list_ratio");
}

}  // namespace seqassets::text
