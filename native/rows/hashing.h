// The 128-bit XXH3 hash of short values, for which a call from Python costs more than the hash.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace seqassets::rows {

constexpr std::size_t kLongestHashed = 240;

// Writes 16 bytes for each piece of `data` between two `offsets`, in the order of XXH3's canonical
// digest. A piece of more than kLongestHashed bytes is skipped. Throws std::invalid_argument for
// offsets that fall, or lie outside the data.
void hash_pieces(std::span<const std::byte> data, std::span<const std::int64_t> offsets,
                 std::uint64_t seed, std::uint64_t* out);

}  // namespace seqassets::rows
