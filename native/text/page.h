// What all the quality rules share: the text that they judge, and their verdict.
#pragma once

#include <map>
#include <optional>

#include "tokens.h"

namespace seqassets::text {

// How many edits there were of each kind. The kinds are string literals.
using Edits = std::map<std::string_view, std::size_t>;

// One row's text, split into tokens only if a rule asks. It serves row after row.
class Page {
 public:
  explicit Page(bool is_unspaced) : is_unspaced_(is_unspaced) {}

  // Windows line ends become \n, or else each blank line would count as a repeated one.
  void open(std::string_view text);
  void replace(std::string edited);
  void count_edit(std::string_view kind, std::size_t count = 1) {
    if (count) edits_[kind] += count;
  }

  std::string_view text() const { return text_; }
  bool is_unspaced() const { return is_unspaced_; }
  const Tokens& tokens();
  const Edits& edits() const { return edits_; }

  // Whether a line has so many words. They lie between spaces, if the script has any.
  bool has_words(std::string_view line, double least);

 private:
  bool is_unspaced_;
  std::string_view text_;
  std::string edited_;
  Edits edits_;
  Tokens tokens_, line_tokens_;
  bool has_tokens_ = false;
};

// The tokens that are more than punctuation.
std::size_t count_words(const Tokens& tokens);

void lower_ascii(std::string_view line, std::string& lowered);

struct BrokenRule {
  std::string name, figure;
};

// Nothing, if the page passes.
using Verdict = std::optional<BrokenRule>;

// Nothing, if the rule is off.
using Limit = std::optional<double>;

Verdict at_most(Limit limit, double figure, std::string_view rule);
Verdict at_least(Limit limit, double figure, std::string_view rule);

// A share of nothing is 0.
inline double ratio(std::size_t part, std::size_t whole) {
  return whole ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

}  // namespace seqassets::text
