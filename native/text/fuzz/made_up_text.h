// Text that is full of what the splitters and rules look for, and of bytes that are not UTF-8.
#pragma once

#include <deque>
#include <string>

#include "column.h"
#include "seeded.h"

namespace seqassets::text {

inline std::string made_up_text(std::size_t most_pieces) {
  constexpr std::string_view kPieces[] = {" ",          " ",          " ",
                                          " ",          "\n",         "\n\n",
                                          "\r\n",       "\u00a0",     "\u2028",
                                          ".",          ".",          "...",
                                          "…",          ",",          "-",
                                          "—",          "'",          "’",
                                          "\"",         "(",          "[",
                                          "]",          "[edit]",     "+",
                                          "%",          "$",          "/",
                                          "://",        "#",          "•",
                                          "{",          "😀",         "a",
                                          "n",          "t",          "s",
                                          "U",          "7",          "km",
                                          "Mr",         "the",        "of",
                                          "Seventh",    "eighthly",   "SixteenLettersXy",
                                          "É",          "ς",          "İ",
                                          "日",         "𠀀",         "cookie policy",
                                          "JavaScript", "lorem ipsum", "^",
                                          ")",          "!",          "=",
                                          "≠",          "\u0301",     "\u0323",
                                          "\u1100",     "\u1161",     "\u11a8",
                                          "\u00ad",     "ﬁ",          "Ａ",
                                          "ก",          "。",         "×",
                                          "Sign-in",    " likes",     "Read more...",
                                          "items in cart"};
  std::string text;
  for (std::size_t left = fuzz::between(0, most_pieces); left > 0; --left) {
    if (fuzz::one_in(25)) {
      text += static_cast<char>(fuzz::between(0, 255));
    } else {
      text += kPieces[fuzz::between(0, std::size(kPieces) - 1)];
    }
  }
  return text;
}

// Each row is an allocation of just its size, so the sanitizer sees a read of one byte too many.
class MadeUpColumn : public Column {
 public:
  void add_row(std::string_view bytes, Encoding encoding = {}) {
    const auto& own = rows_.emplace_back(bytes.begin(), bytes.end());
    const auto& stop = stops_.emplace_back(bytes.size() / encoding.item_size);
    add({{own.data(), own.size()}, encoding, {&kStart, 1}, {&stop, 1}});
  }

 private:
  static constexpr std::int64_t kStart = 0;
  std::deque<std::vector<char>> rows_;
  std::deque<std::int64_t> stops_;
};

}  // namespace seqassets::text
