// 64-bit hashes, which stand for words and runs of words everywhere in this module.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

namespace seqassets::text {

static_assert(std::endian::native == std::endian::little);

using Hash = std::uint64_t;
using Hashes = std::vector<Hash>;

constexpr Hash kGoldenRatio = 0x9e3779b97f4a7c15;

// Each bit of the result depends on every bit given, and no two values give the same result.
constexpr Hash mix(Hash value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

// The hash of a sequence, from that of all but its last item. The empty sequence has the hash 0.
constexpr Hash extend(Hash hash, std::uint64_t item) { return mix((hash + kGoldenRatio) ^ item); }

// The eight bytes from `at` on, with zeros for those past the end.
inline std::uint64_t load_eight(std::string_view text, std::size_t at) {
  std::uint64_t bytes = 0;
  if (text.size() - at >= 8) {
    std::memcpy(&bytes, text.data() + at, 8);
  } else {
    for (std::size_t n = text.size(); n > at; --n) {
      bytes = bytes << 8 | static_cast<unsigned char>(text[n - 1]);
    }
  }
  return bytes;
}

// It takes eight bytes at a time, and ends with the first group that is not full.
inline Hash hash_text(std::string_view text) {
  Hash hash = 0;
  for (std::size_t at = 0; at <= text.size(); at += 8) hash = extend(hash, load_eight(text, at));
  return hash;
}

// A set that is emptied and filled for row after row, without allocating.
class HashSet {
 public:
  void reset(std::size_t most_items) {
    slots_.assign(std::bit_ceil(3 * most_items + 2), 0);
    shift_ = 64 - std::countr_zero(slots_.size());
  }

  std::size_t slot_count() const { return slots_.size(); }

  // Where the hash is, or would go. A caller can keep a value for each slot.
  std::size_t slot_of(Hash hash) const {
    std::size_t slot = hash >> shift_;
    while ((slots_[slot] != 0) & (slots_[slot] != stored(hash))) {
      slot = (slot + 1) & (slots_.size() - 1);
    }
    return slot;
  }

  bool contains(Hash hash) const { return slots_[slot_of(hash)] != 0; }

  // These say whether the hash is new.
  bool insert(Hash hash) { return insert_at(slot_of(hash), hash); }
  bool insert_at(std::size_t slot, Hash hash) {
    const bool is_new = slots_[slot] == 0;
    slots_[slot] = stored(hash);
    return is_new;
  }

 private:
  // An empty slot holds 0.
  static Hash stored(Hash hash) { return hash | 1; }

  Hashes slots_;
  int shift_ = 0;
};

}  // namespace seqassets::text
