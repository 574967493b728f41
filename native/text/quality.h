// The quality rules of Gopher, C4, FineWeb and DCLM. `stages/curation/quality_rules.py` says what
// each setting means, and has the defaults.
#pragma once

#include <array>
#include <variant>

#include "column.h"
#include "page.h"

namespace seqassets::text {

struct GopherRepetition {
  Limit max_duplicate_paragraphs, max_duplicate_paragraph_characters;
  Limit max_duplicate_lines, max_duplicate_line_characters;
  // From 2-grams to 10-grams. Up to 4 only the most frequent counts, and from 5 on every repeat.
  std::array<Limit, 9> max_ngram_characters;

  Verdict judge(Page& page) const;
};

Hashes sorted_hashes(const std::vector<std::string>& words);

struct Gopher {
  Limit min_words, max_words, min_word_length, max_word_length;
  Limit max_hashes, max_ellipses, max_bullet_lines, max_ellipsis_lines;
  Limit min_alphabetic_words, min_stop_words;
  std::vector<std::string> stop_words;
  // Whether they count inside a longer word too, where spaces do not set them apart.
  bool joined_stop_words = false;
  Hashes stop_hashes = sorted_hashes(stop_words);

  Verdict judge(Page& page) const;
};

struct C4 {
  Limit max_word_length, min_line_words, min_sentences;
  bool citations = false, end_punctuation = false, javascript = false, policy = false;
  bool lorem_ipsum = false, curly_bracket = false;

  // It takes lines and citations out of a page that passes.
  Verdict judge(Page& page) const;
};

struct FineWeb {
  Limit min_punctuated_lines, max_short_lines, max_duplicate_line_characters, max_newlines;
  std::size_t short_line_length = 0;

  Verdict judge(Page& page) const;
};

struct Dclm {
  Limit max_uppercase, min_line_words, max_removed_words;
  bool numeric = false, counters = false, phrases = false;

  // It takes lines and phrases out of a page, and then judges how much has gone.
  Verdict judge(Page& page) const;
  // The kind of edit that removes this line, or nothing if it stays.
  std::string_view reason_to_remove(std::string_view line, std::string_view lowered,
                                    Page& page) const;
};

using RuleSet = std::variant<GopherRepetition, Gopher, C4, FineWeb, Dclm>;

struct Judged {
  // The rules that some row broke, and for each row the number of the first that it broke, or -1.
  std::vector<std::string> rule_names;
  std::vector<std::int32_t> broken_rules;
  // For each row, its text as the rules left it, or else the figure that broke the rule.
  std::string texts;
  std::vector<std::int64_t> text_offsets{0};
  // Of the rows that passed.
  Edits edits;
};

// `is_unspaced` says that the rows are in a script that is written without spaces.
Judged judge_rows(const std::vector<RuleSet>& rule_sets, const Column& rows, bool is_unspaced);

}  // namespace seqassets::text
