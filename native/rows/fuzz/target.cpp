// Gathers from made-up columns. Sound rows must come back as they are, and all else be refused.
#include <stdexcept>

#include "copying.h"
#include "hashing.h"
#include "made_up_column.h"

namespace seqassets::rows {
namespace {

using fuzz::require;

template <typename Error>
bool throws(const auto& work) {
  try {
    work();
  } catch (const Error&) {
    return true;
  }
  return false;
}

bool is_refused(const Layout& layout, const std::vector<Chunk>& chunks) {
  return throws<std::invalid_argument>([&] { RaggedColumn(layout, chunks); });
}

void check_damaged_chunks(const Layout& layout, const Chunk& sound) {
  const auto is_refused_with = [&](auto member, auto value) {
    Chunk chunk = sound;
    chunk.*member = value;
    return is_refused(layout, {chunk});
  };
  require(is_refused_with(&Chunk::rows, -1), "a negative count of rows is refused");
  require(is_refused_with(&Chunk::first_bit, -1), "a negative first bit is refused");
  // Only offsets say how many items a ragged chunk needs, so `find` checks those.
  for (const auto buffer :
       {&Chunk::validity, layout.offset_size ? &Chunk::offsets : &Chunk::items}) {
    // An empty bitmap is sound, as it means that no row is null.
    if ((sound.*buffer).size() < 2) continue;
    require(is_refused_with(buffer, (sound.*buffer).subspan(1)), "a short buffer is refused");
  }
  Chunk endless = sound;
  endless.rows = INT64_MAX;
  require(is_refused(layout, {endless, endless}), "more rows than can be counted are refused");
}

void check_concatenation(std::span<const Row> found, std::span<const PlainRow> wanted,
                         std::size_t item_size) {
  std::vector<std::byte> expected;
  for (const PlainRow& row : wanted) {
    for (const std::byte byte : row.bytes) expected.push_back(byte);
  }
  std::vector<std::byte> joined(expected.size());
  concatenate(found, item_size, joined.data());
  require(joined == expected, "rows are laid end to end");
}

template <typename Item>
void check_padding(std::span<const Row> found, std::span<const PlainRow> wanted, bool on_left) {
  constexpr std::int64_t kFiller = -7;
  std::size_t width = 0;
  for (const Row& row : found) width = std::max(width, row.length);
  std::vector<std::int64_t> matrix(found.size() * width, 2), marks = matrix;
  pad<Item>(found, width, kFiller, on_left, matrix.data());
  mask(found, width, on_left, marks.data());
  for (std::size_t n = 0; n < wanted.size(); ++n) {
    const std::size_t length = wanted[n].bytes.size() / sizeof(Item);
    const std::size_t first = on_left ? width - length : 0;
    for (std::size_t k = 0; k < width; ++k) {
      const bool is_item = first <= k && k < first + length;
      Item item{};
      if (is_item) std::memcpy(&item, &wanted[n].bytes[(k - first) * sizeof item], sizeof item);
      require(matrix[n * width + k] == (is_item ? item : kFiller), "rows are padded");
      require(marks[n * width + k] == is_item, "the mask marks the items");
    }
  }
}

template <typename Item>
void check_column() {
  const MadeUpColumn made(sizeof(Item));
  for (const Chunk& chunk : made.chunks) check_damaged_chunks(made.layout, chunk);
  const RaggedColumn column(made.layout, made.chunks);
  const auto count = static_cast<std::int64_t>(made.rows.size());
  for (const std::int64_t number : {std::int64_t{-1}, count, INT64_MIN, INT64_MAX}) {
    require(throws<std::out_of_range>([&] { column.find({&number, 1}); }),
            "a row that is not there is refused");
  }

  std::vector<std::int64_t> numbers;
  std::vector<PlainRow> wanted;
  for (std::size_t left = between(0, 2 * made.rows.size()); left > 0; --left) {
    const std::size_t place = between(0, made.rows.size() - 1);
    const auto number = static_cast<std::int64_t>(place);
    if (made.rows[place].is_damaged) {
      require(throws<std::invalid_argument>([&] { column.find({&number, 1}); }),
              "damaged offsets are refused");
    } else {
      numbers.push_back(number);
      wanted.push_back(made.rows[place]);
    }
  }
  const std::vector<Row> found = column.find(numbers);
  require(std::ranges::equal(found, wanted, {}, &Row::is_valid, &PlainRow::is_valid),
          "null rows are told from the others");
  check_concatenation(found, wanted, sizeof(Item));
  check_padding<Item>(found, wanted, one_in(2));
}

void check_hashing() {
  // The data is exactly as long as its piece, so that the sanitizers see a read beyond either end.
  const std::vector<std::byte> data(between(0, kLongestHashed + 1));
  const auto size = static_cast<std::int64_t>(data.size());
  std::uint64_t digest[2] = {};
  const auto hash = [&](std::int64_t start, std::int64_t stop) {
    const std::int64_t offsets[] = {start, stop};
    hash_pieces(data, offsets, 7, digest);
  };
  hash(0, size);
  require((digest[0] != 0) == (data.size() <= kLongestHashed), "only short pieces are hashed");
  require(throws<std::invalid_argument>([&] { hash(0, size + 1); }) &&
              throws<std::invalid_argument>([&] { hash(-1, size); }) &&
              throws<std::invalid_argument>([&] { hash(size, size - 1); }),
          "offsets outside the data are refused");
}

}  // namespace
}  // namespace seqassets::rows

void seqassets::fuzz::run_case() {
  rows::check_hashing();
  rows::check_column<std::int8_t>();
  rows::check_column<std::uint16_t>();
  rows::check_column<std::int32_t>();
  rows::check_column<std::int64_t>();
}
