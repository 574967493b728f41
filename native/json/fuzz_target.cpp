// Mutates sound lines. Whatever the parser accepts must be well-formed Arrow.
#include "line_parser.h"
#include "seeded.h"

namespace seqassets::fuzz {
namespace {

using json::Column;
using json::Kind;

constexpr std::string_view sound_lines[] = {
    R"({"t": "a plain text, long enough for whole words", "i": -12, "r": 1.5e-3, "b": true})",
    R"({"l":[{"t":"\u00e9\ud83d\ude00\n\"\\","n":null},null,{}],"b":false,"r":7})",
    R"( { "i" : 9223372036854775807 , "l" : [ ] , "t" : null } )",
};
constexpr std::string_view alphabet = "\"\\{}[],: \nu0d8-.etn\xc3";

template <typename... Children>
Column column(Kind kind, const char* key, Children... children) {
  std::vector<Column> all;
  (all.push_back(std::move(children)), ...);
  return {kind, key, std::move(all)};
}

void check(const Column& parsed) {
  require(parsed.validity.size() == (parsed.length + 7) / 8, "each value has a validity bit");
  if (parsed.kind == Kind::integer || parsed.kind == Kind::real) {
    require(parsed.values.size() == 8 * parsed.length, "each number has its bytes");
  }
  if (parsed.kind == Kind::text || parsed.kind == Kind::list) {
    std::vector<std::int32_t> offsets(parsed.length + 1);
    require(parsed.offsets.size() == 4 * offsets.size(), "each value has an offset");
    std::memcpy(offsets.data(), parsed.offsets.data(), parsed.offsets.size());
    const auto end = parsed.kind == Kind::text ? parsed.values.size() : parsed.children[0].length;
    require(std::ranges::is_sorted(offsets) && static_cast<std::size_t>(offsets.back()) == end,
            "offsets run to the end of the values");
  }
  for (const Column& child : parsed.children) {
    require(parsed.kind == Kind::list || child.length == parsed.length, "members are in step");
    check(child);
  }
}

}  // namespace

void run_case() {
  std::string text;
  for (std::size_t left = between(1, 12); left--;) {
    text.append(sound_lines[between(0, std::size(sound_lines) - 1)]).push_back('\n');
  }
  if (one_in(4)) text += R"({"t":")" + std::string(between(0, 1200), 'x') + "\"}\n";
  const std::size_t mutations = between(0, 3);
  for (std::size_t left = mutations; left-- && !text.empty();) {
    const std::size_t place = between(0, text.size() - 1);
    if (one_in(4)) {
      text.replace(place, text.size(), "\n");
    } else {
      text.replace(place, between(0, 2), between(0, 1), alphabet[between(0, alphabet.size() - 1)]);
    }
  }
  Column item = column(Kind::object, "", column(Kind::text, "t"), column(Kind::null, "n"));
  Column root = column(Kind::object, "", column(Kind::text, "t"), column(Kind::integer, "i"),
                       column(Kind::real, "r"), column(Kind::boolean, "b"),
                       column(Kind::list, "l", std::move(item)));
  // The copy has no spare byte, so that the sanitizer sees any read past the end.
  const std::vector<char> exact(text.begin(), text.end());
  const bool is_parsed = json::parse_lines({exact.data(), exact.size()}, root);
  require(is_parsed || mutations, "sound lines are accepted");
  if (!is_parsed) return;
  require(root.length == static_cast<std::size_t>(std::ranges::count(text, '\n')),
          "each line gives a row");
  check(root);
}

}  // namespace seqassets::fuzz
