#pragma once

#include <cstddef>
#include <cstdint>

#include "piece/numbers.h"

namespace midi {

// SplitMix64. Unlike those of <random>, its draws are the same with every compiler, and each
// takes exactly one step, so that changing a range leaves later draws alone.
class Random {
 public:
  Random(uint64_t seed, uint64_t epoch, uint64_t row)
      : state_(scramble(scramble(scramble(seed + kStep) + epoch) + row)) {}

  // From 0 up to, but not including, `count`, which is below 2^32.
  size_t below(size_t count) { return static_cast<size_t>(unit() * static_cast<double>(count)); }

  // From 0 up to, but not including, 1.
  double unit() { return static_cast<double>(static_cast<int64_t>(next() >> 11)) * 0x1p-53; }

 private:
  static constexpr uint64_t kStep = 0x9e3779b97f4a7c15;

  uint64_t next() { return scramble(state_ += kStep); }

  uint64_t state_;
};

}  // namespace midi
