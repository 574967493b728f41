#include "lines.h"

#include <algorithm>
#include <array>

#include "ascii.h"
#include "hashing.h"
#include "unicode.h"

namespace seqassets::text {
namespace {

std::size_t last_code_start(std::string_view text) {
  std::size_t at = text.size() - 1;
  while (at > 0 && is_continuation(text[at])) --at;
  return at;
}

// Passes the visible ASCII characters, eight at a time.
void skip_ascii(std::string_view text, std::size_t& at) {
  std::uint64_t passed;
  while ((passed = ascii::between(load_eight(text, at), '!', '~')) == ascii::kTopBits) at += 8;
  at += ascii::leading(passed);
}

void skip_spaces(std::string_view text, std::size_t& at) {
  for (std::size_t next = at; at < text.size() && is(read_code(text, next), kSpace);) at = next;
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

// A line break is a control character, or starts with one of two bytes outside ASCII.
std::size_t next_possible_break(std::string_view text, std::size_t at) {
  const auto may_start = [](char letter) {
    const auto byte = static_cast<unsigned char>(letter);
    return static_cast<std::uint8_t>((byte < ' ') | ((byte | 0x20) == 0xe2));
  };
  // A whole block is tested without a branch.
  for (constexpr std::size_t kBlock = 16; at + kBlock <= text.size(); at += kBlock) {
    std::uint8_t found[kBlock];
    for (std::size_t n = 0; n < kBlock; ++n) found[n] = may_start(text[at + n]);
    const auto [low, high] = std::bit_cast<std::array<std::uint64_t, 2>>(found);
    if (!(low | high)) continue;
    const int bit = low ? std::countr_zero(low) : 64 + std::countr_zero(high);
    return at + static_cast<std::size_t>(bit) / 8;
  }
  while (at < text.size() && !may_start(text[at])) ++at;
  return at;
}

}  // namespace

std::size_t count_characters(std::string_view text) {
  std::size_t count = text.size();
  // A counter of one byte lets the compiler test sixteen bytes at once.
  constexpr std::size_t kBlock = 240;
  for (std::size_t at = 0; at < text.size(); at += kBlock) {
    std::uint8_t continuations = 0;
    for (const char byte : text.substr(at, kBlock)) continuations += is_continuation(byte);
    count -= continuations;
  }
  return count;
}

bool contains(std::string_view text, std::string_view part) {
  if (text.size() < part.size()) return false;
  // Few texts have the part's first, middle and last bytes in place, and that test has no branch.
  const std::size_t middle = part.size() / 2, last = part.size() - 1;
  std::uint8_t may_be_there = 0;
  for (std::size_t at = 0; at < text.size() - last; ++at) {
    const int matches = (text[at] == part[0]) & (text[at + middle] == part[middle]) &
                        (text[at + last] == part[last]);
    may_be_there |= static_cast<std::uint8_t>(matches);
  }
  return may_be_there && text.find(part) != text.npos;
}

std::size_t count_occurrences(std::string_view text, std::string_view part) {
  if (!contains(text, part)) return 0;
  std::size_t count = 0;
  for (auto at = text.find(part); at != text.npos; at = text.find(part, at + part.size())) ++count;
  return count;
}

char32_t last_code(std::string_view text) {
  std::size_t at = last_code_start(text);
  return read_code(text, at);
}

std::string_view strip(std::string_view text) {
  std::size_t start = 0;
  skip_spaces(text, start);
  text.remove_prefix(start);
  while (!text.empty() && is(last_code(text), kSpace)) text = text.substr(0, last_code_start(text));
  return text;
}

std::string_view next_unspaced(std::string_view text, std::size_t& at) {
  skip_spaces(text, at);
  const std::size_t start = at;
  for (;;) {
    skip_ascii(text, at);
    const std::size_t stop = at;
    if (at == text.size() || is(read_code(text, at), kSpace))
      return text.substr(start, stop - start);
  }
}

Pieces split_lines(std::string_view text) {
  Pieces lines;
  std::size_t start = 0, at = 0;
  while ((at = next_possible_break(text, at)) < text.size()) {
    const std::size_t stop = at;
    if (!is_line_break(read_code(text, at))) continue;
    lines.push_back(text.substr(start, stop - start));
    start = at;
  }
  if (start < text.size()) lines.push_back(text.substr(start));
  return lines;
}

Pieces split_at_newlines(std::string_view text, std::size_t least) {
  Pieces pieces;
  std::size_t start = 0;
  for (std::size_t at = text.find('\n'); at != text.npos;) {
    const std::size_t after = std::min(text.find_first_not_of('\n', at), text.size());
    if (after - at >= least) {
      pieces.push_back(text.substr(start, at - start));
      start = after;
    }
    at = text.find('\n', after);
  }
  pieces.push_back(text.substr(start));
  return pieces;
}

Repeats find_repeats(const Pieces& pieces) {
  Repeats found;
  if (pieces.size() < 2) return found;
  // Only pieces that share their length and their start with another need to be read in full.
  const auto outline = [](std::string_view piece) {
    return extend(piece.size() * kGoldenRatio, load_eight(piece, 0));
  };
  HashSet seen, shared;
  seen.reset(pieces.size());
  shared.reset(pieces.size());
  for (const std::string_view piece : pieces) {
    if (!seen.insert(outline(piece))) shared.insert(outline(piece));
  }
  seen.reset(pieces.size());
  for (const std::string_view piece : pieces) {
    if (!shared.contains(outline(piece)) || seen.insert(hash_text(piece))) continue;
    ++found.count;
    found.characters += count_characters(piece);
  }
  return found;
}

}  // namespace seqassets::text
