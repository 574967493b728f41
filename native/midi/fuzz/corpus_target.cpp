// The input is a MIDI file, whose stored columns are damaged before they are sampled.
#include <numeric>

#include "files/bars.h"
#include "fuzz/exercise.h"
#include "sampling/random.h"

namespace {

template <class T>
void overwrite_bytes(std::vector<T>& values, size_t count, midi::Random& random) {
  const auto bytes = std::as_writable_bytes(std::span(values));
  while (!bytes.empty() && count-- > 0) {
    bytes[random.below(bytes.size())] = static_cast<std::byte>(random.below(256));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const uint64_t seed =
      std::accumulate(data, data + size, uint64_t{0},
                      [](uint64_t hash, uint8_t byte) { return midi::scramble(hash + byte); });
  midi::Random random(seed, 0, 0);
  const auto damage = [&](const char*, auto& lists) {
    if (random.below(40) == 0) overwrite_bytes(lists.offsets, 1, random);
    if (random.below(8) == 0) overwrite_bytes(lists.values, 1 + lists.values.size() / 8, random);
    lists.values.shrink_to_fit();  // so that the sanitizer sees a read just past the end
  };
  try {
    midi::Warnings warnings;
    midi::PieceBatch pieces;
    midi::append(pieces, midi::read_midi({data, size}, warnings));
    midi::for_each_column(damage, pieces);
    midi::fuzz::sample(pieces, seed);
  } catch (const midi::Unreadable&) {
  } catch (const midi::Damaged&) {
  }
  return 0;
}
