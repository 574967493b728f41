#pragma once

#include <cmath>
#include <cstdint>

namespace midi {

// Halves go away from zero, as in std::llround, but without a call into the maths library.
inline int64_t round_away(double value) {
  const auto whole = static_cast<int64_t>(value);
  const double rest = value - static_cast<double>(whole);
  return whole + (rest >= 0.5) - (rest <= -0.5);
}

// Halves go to the even neighbour, as in Python.
inline int64_t round_even(double value) { return std::llrint(value); }

// SplitMix64's finaliser: a bijection in which every input bit moves every output bit.
constexpr uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace midi
