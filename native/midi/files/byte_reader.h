#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

namespace midi {

using Bytes = std::span<const uint8_t>;

// Never reads past the end: what is missing comes back as zeros, or short, and sets overran().
class ByteReader {
 public:
  explicit ByteReader(Bytes bytes) : next_(bytes.data()), end_(bytes.data() + bytes.size()) {}

  size_t left() const { return static_cast<size_t>(end_ - next_); }
  bool overran() const { return overran_; }

  uint8_t peek() const { return next_ == end_ ? 0 : *next_; }

  uint8_t byte() {
    if (next_ != end_) [[likely]]
      return *next_++;
    overran_ = true;
    return 0;
  }

  Bytes take(uint64_t count) {
    overran_ |= count > left();
    const Bytes taken(next_, std::min<uint64_t>(count, left()));
    next_ += taken.size();
    return taken;
  }

  std::string_view tag() {
    const Bytes letters = take(4);
    return {reinterpret_cast<const char*>(letters.data()), letters.size()};
  }

  uint32_t big_endian(int size) {
    uint32_t value = 0;
    while (size-- > 0) value = value << 8 | byte();
    return value;
  }

  uint32_t little_endian(int size) {
    uint32_t value = 0;
    for (int place = 0; place < size; ++place) value |= uint32_t{byte()} << (8 * place);
    return value;
  }

 private:
  const uint8_t* next_;
  const uint8_t* end_;
  bool overran_ = false;
};

}  // namespace midi
