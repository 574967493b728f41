#include "line_parser.h"

#include <bit>
#include <charconv>
#include <limits>

namespace seqassets::json {
namespace {

static_assert(std::endian::native == std::endian::little);

using Word = std::uint64_t;
// Text is copied in stretches of this size, so that room is made only once for each.
constexpr std::size_t stretch_bytes = 512;
constexpr std::int64_t exact_in_a_double = std::int64_t{1} << 53;

constexpr Word repeated(unsigned char byte) { return 0x0101010101010101u * byte; }

// The lowest bit that is set, if any, lies in the first quote, backslash or control character.
Word special_bytes(Word word) {
  const auto below = [](Word bytes, unsigned char limit) { return bytes - repeated(limit); };
  const Word found =
      below(word ^ repeated('"'), 1) | below(word ^ repeated('\\'), 1) | below(word, ' ');
  return found & ~word & repeated(0x80);
}

bool is_digit(char character) { return character >= '0' && character <= '9'; }

void push_utf8(Bytes& out, unsigned code) {
  const unsigned following = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr unsigned leads[] = {0, 0xC0, 0xE0, 0xF0};
  out.push(static_cast<char>(leads[following] | code >> (6 * following)));
  for (unsigned left = following; left--;) {
    out.push(static_cast<char>(0x80 | (code >> (6 * left) & 0x3F)));
  }
}

// No rule moves past a line feed, so the one that ends the text keeps every read in bounds.
class Parser {
 public:
  explicit Parser(std::string_view text) : at_(text.data()), end_(at_ + text.size()) {}

  bool lines(Column& root) {
    for (; at_ != end_; ++at_) {
      skip_space();
      if (is_empty_record() || !value(root)) return false;
      skip_space();
      if (*at_ != '\n') return false;
    }
    return true;
  }

 private:
  bool is_empty_record() const {
    Parser ahead = Parser({at_, end_});
    if (!ahead.take('{') && !ahead.take('[')) return *at_ == 'n';
    return ahead.take('}') || ahead.take(']');
  }

  void skip_space() {
    while (*at_ == ' ' || *at_ == '\t') ++at_;
  }

  bool take(char expected) {
    skip_space();
    return take_next(expected);
  }

  bool take_next(char expected) { return *at_ == expected && ++at_; }

  bool take_word(std::string_view word) {
    return std::string_view(at_, end_).starts_with(word) && (at_ += word.size());
  }

  bool value(Column& column) {
    skip_space();
    if (*at_ == 'n') {
      column.add_null();
      return take_word("null");
    }
    if (!content(column)) return false;
    column.end_value(true);
    return true;
  }

  bool content(Column& column) {
    switch (column.kind) {
      case Kind::null:
        return false;
      case Kind::boolean:
        column.values.push_bit(column.length, *at_ == 't');
        return take_word("true") || take_word("false");
      case Kind::integer:
      case Kind::real:
        return number(column);
      case Kind::text:
        return text(column.values);
      case Kind::list:
        return list(column.children[0]);
      case Kind::object:
        return object(column);
    }
    return false;
  }

  bool list(Column& items) {
    if (!take('[')) return false;
    if (take(']')) return true;
    do {
      if (!value(items)) return false;
    } while (take(','));
    return take(']');
  }

  bool object(Column& column) {
    if (!take('{')) return false;
    std::size_t next = 0, found = 0;
    if (!take('}')) {
      do {
        Column* const member = key(column.children, next);
        if (!member || member->length > column.length || !take(':') || !value(*member)) {
          return false;
        }
        ++found;
      } while (take(','));
      if (!take('}')) return false;
    }
    if (found < column.children.size()) {
      for (Column& member : column.children) {
        if (member.length == column.length) member.add_null();
      }
    }
    return true;
  }

  // Keys mostly keep their order, so the search starts at the member after the last one.
  Column* key(std::vector<Column>& members, std::size_t& next) {
    skip_space();
    key_.clear();
    if (!text(key_)) return nullptr;
    for (std::size_t tried = 0; tried < members.size(); ++tried) {
      if (next == members.size()) next = 0;
      Column& member = members[next++];
      if (member.key == std::string_view(key_.data(), key_.size())) return &member;
    }
    return nullptr;
  }

  bool digits() {
    const char* const first = at_;
    while (is_digit(*at_)) ++at_;
    return at_ != first;
  }

  bool number(Column& column) {
    const char* const first = at_;
    take_next('-');
    if (!take_next('0') && !digits()) return false;
    const char* const integer_end = at_;
    if (take_next('.') && !digits()) return false;
    if (take_next('e') || take_next('E')) {
      if (!take_next('+')) take_next('-');
      if (!digits()) return false;
    }
    if (at_ != integer_end) {
      double real = 0;
      if (column.kind != Kind::real || std::from_chars(first, at_, real).ec != std::errc()) {
        return false;
      }
      column.values.push(real);
      return true;
    }
    std::int64_t integer = 0;
    if (std::from_chars(first, at_, integer).ec != std::errc()) return false;
    if (column.kind == Kind::integer) {
      column.values.push(integer);
      return true;
    }
    column.values.push(static_cast<double>(integer));
    return -exact_in_a_double < integer && integer < exact_in_a_double;
  }

  bool text(Bytes& out) {
    if (!take_next('"')) return false;
    while (true) {
      copy_plain_words(out);
      if (take_next('"')) return true;
      if (take_next('\\')) {
        if (!escape(out)) return false;
      } else if (static_cast<unsigned char>(*at_) < ' ') {
        return false;
      } else {
        out.push(*at_++);
      }
    }
  }

  // Stops at a special byte, at the end of a stretch, or shortly before the end of the text.
  void copy_plain_words(Bytes& out) {
    const std::size_t limit = std::min(stretch_bytes, static_cast<std::size_t>(end_ - at_));
    char* const target = out.room(stretch_bytes);
    const char* const source = at_;
    std::size_t copied = 0;
    for (Word word; copied + sizeof word <= limit; copied += sizeof word) {
      std::memcpy(&word, source + copied, sizeof word);
      std::memcpy(target + copied, &word, sizeof word);
      if (const Word special = special_bytes(word)) {
        copied += static_cast<std::size_t>(std::countr_zero(special)) / 8;
        break;
      }
    }
    out.advance(copied);
    at_ += copied;
  }

  bool escape(Bytes& out) {
    constexpr std::string_view written = "n\"\\/tbfr", meant = "\n\"\\/\t\b\f\r";
    for (std::size_t index = 0; index < written.size(); ++index) {
      if (take_next(written[index])) {
        out.push(meant[index]);
        return true;
      }
    }
    unsigned code = 0, low = 0;
    if (!code_unit(code)) return false;
    if (code >= 0xD800 && code < 0xE000) {
      const bool is_pair = code < 0xDC00 && take_next('\\') && code_unit(low);
      if (!is_pair || low < 0xDC00 || low >= 0xE000) return false;
      code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
    }
    push_utf8(out, code);
    return true;
  }

  bool code_unit(unsigned& code) {
    if (!take_next('u') || end_ - at_ < 4) return false;
    return std::from_chars(at_, at_ + 4, code, 16).ptr == at_ + 4 && (at_ += 4);
  }

  const char* at_;
  const char* const end_;
  Bytes key_;
};

}  // namespace

bool parse_lines(std::string_view text, Column& root) {
  const bool fits_offsets = text.size() <= std::numeric_limits<std::int32_t>::max();
  return fits_offsets && text.ends_with('\n') && Parser(text).lines(root);
}

}  // namespace seqassets::json
