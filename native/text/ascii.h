// Tests on eight bytes at once. Each gives the top bit of every byte that passes.
#pragma once

#include <bit>
#include <cstdint>

namespace seqassets::text::ascii {

constexpr std::uint64_t kEachByte = 0x0101010101010101;
constexpr std::uint64_t kTopBits = 0x80 * kEachByte;
// Setting these turns capitals into small letters, and leaves digits as they are.
constexpr std::uint64_t kSmallBits = 0x20 * kEachByte;

constexpr std::uint64_t between(std::uint64_t bytes, std::uint64_t lowest, std::uint64_t highest) {
  // Without its top bit, no byte can carry into the next.
  const std::uint64_t low = bytes & ~kTopBits;
  const std::uint64_t reaches = low + (0x80 - lowest) * kEachByte;
  const std::uint64_t exceeds = low + (0x7f - highest) * kEachByte;
  return reaches & ~exceeds & ~bytes & kTopBits;
}

constexpr std::uint64_t letters(std::uint64_t bytes) {
  return between(bytes | kSmallBits, 'a', 'z');
}
constexpr std::uint64_t digits(std::uint64_t bytes) { return between(bytes, '0', '9'); }

// The eight results as eight bits.
constexpr std::uint64_t gather(std::uint64_t passed) { return passed * 0x0002040810204081 >> 56; }

// How many bytes passed before the first that did not.
constexpr std::size_t leading(std::uint64_t passed) {
  return static_cast<std::size_t>(std::countr_zero(~passed & kTopBits)) / 8;
}

// The first `count` bytes, with zeros for the others.
constexpr std::uint64_t first(std::uint64_t bytes, std::size_t count) {
  // One shift of 64 bits would be undefined.
  return bytes & ~(~std::uint64_t{0} << 4 * count << 4 * count);
}

}  // namespace seqassets::text::ascii
