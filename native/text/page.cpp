#include "page.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "lines.h"

namespace seqassets::text {
namespace {

// The figure is rounded away from the limit, so that it never seems to meet it.
BrokenRule broken(std::string_view rule, double figure, bool is_above) {
  const double scaled = figure * 1e4;
  const double rounded = (is_above ? std::ceil(scaled - 1e-7) : std::floor(scaled + 1e-7)) / 1e4;
  char digits[64];
  char* end = std::to_chars(digits, std::end(digits), rounded, std::chars_format::fixed).ptr;
  return {std::string(rule), std::string(digits, end)};
}

}  // namespace

void Page::open(std::string_view text) {
  text_ = text;
  has_tokens_ = false;
  edits_.clear();
  if (text.find("\r\n") == text.npos) return;
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (!text.substr(at).starts_with("\r\n")) plain += text[at];
  }
  count_edit("windows_line_end", text.size() - plain.size());
  replace(std::move(plain));
}

void Page::replace(std::string edited) {
  if (edited == text_) return;
  edited_ = std::move(edited);
  text_ = edited_;
  has_tokens_ = false;
}

const Tokens& Page::tokens() {
  if (!has_tokens_) split_tokens(text_, is_unspaced_, tokens_);
  has_tokens_ = true;
  return tokens_;
}

bool Page::has_words(std::string_view line, double least) {
  if (is_unspaced_) {
    split_tokens(line, true, line_tokens_);
    return static_cast<double>(count_words(line_tokens_)) >= least;
  }
  std::size_t at = 0;
  for (double count = 0; count < least; ++count) {
    if (next_unspaced(line, at).empty()) return false;
  }
  return true;
}

std::size_t count_words(const Tokens& tokens) {
  return static_cast<std::size_t>(std::ranges::count(tokens, false, &Token::is_only_marks));
}

void lower_ascii(std::string_view line, std::string& lowered) {
  lowered.resize(line.size());
  std::ranges::transform(line, lowered.begin(), [](char byte) {
    return byte >= 'A' && byte <= 'Z' ? static_cast<char>(byte | 0x20) : byte;
  });
}

Verdict at_most(Limit limit, double figure, std::string_view rule) {
  return limit && figure > *limit ? Verdict(broken(rule, figure, true)) : std::nullopt;
}

Verdict at_least(Limit limit, double figure, std::string_view rule) {
  return limit && figure < *limit ? Verdict(broken(rule, figure, false)) : std::nullopt;
}

}  // namespace seqassets::text
