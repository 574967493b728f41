// Cutting text into fastText's words, and remembering what each adds to a text's vector.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <new>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "ascii.h"
#include "hashing.h"
#include "huge_pages.h"

namespace seqassets::fasttext {

// Calls `visit(start, length)` for each run of bytes without ASCII white space or a zero, until
// it gives false. It finds the edges of 64 bytes at once, since a branch on each byte is slow.
void for_each_word(std::string_view text, const auto& visit) {
  namespace ascii = text::ascii;
  std::size_t start = 0;
  std::uint64_t was_inside = 0;
  for (std::size_t block = 0; block <= text.size(); block += 64) {
    std::uint64_t inside = 0;
    for (std::size_t at = 0; at < 64 && block + at < text.size(); at += 8) {
      const std::uint64_t bytes = text::load_eight(text, block + at);
      // Without this bit, a space is a zero too.
      const std::uint64_t gaps = ascii::between(bytes & ~ascii::kSmallBits, 0, 0) |
                                 ascii::between(bytes, '\t', '\r');
      inside |= ascii::gather(gaps ^ ascii::kTopBits) << at;
    }
    const std::uint64_t follows_inside = inside << 1 | was_inside;
    std::uint64_t starts = inside & ~follows_inside;
    for (std::uint64_t stops = ~inside & follows_inside; stops; stops &= stops - 1) {
      if (!was_inside) {
        start = block + static_cast<std::size_t>(std::countr_zero(starts));
        starts &= starts - 1;
      }
      was_inside = 0;
      if (!visit(start, block + static_cast<std::size_t>(std::countr_zero(stops)) - start)) return;
    }
    if (starts) start = block + static_cast<std::size_t>(std::countr_zero(starts));
    was_inside = inside >> 63;
  }
}

// What one word adds to a text. In memory, the sum of its vectors follows it.
struct WordSum {
  float* values() { return reinterpret_cast<float*>(this + 1); }

  std::uint64_t head[2];  // The first 16 bytes. Any others follow the values.
  std::size_t vectors;
  std::uint32_t hash;  // fastText's own, from which it makes those of word n-grams.
  std::uint16_t length;
  bool is_word;  // A label in the text is skipped.
  bool ends_text;
};

// It forgets all words when it is full. The frequent ones come back first, and so lie together.
class WordCache {
 public:
  WordCache(std::size_t width, std::size_t bytes)
      : value_bytes_(width * sizeof(float)),
        capacity_(std::max(std::min(bytes, kMostBytes), entry_bytes(kLongest))),
        memory_(HugePages<std::byte>().allocate(capacity_ + entry_bytes(0)), std::free),
        slots_(std::bit_ceil(2 * capacity_ / entry_bytes(0))),
        shift_(64 - std::countr_zero(slots_.size())) {}

  // Calls `visit` with the sum of each word of the text, until it gives false. The sum of a new
  // word starts at zero, and is first given to `fill`.
  void for_each_sum(std::string_view text, const auto& fill, const auto& visit) {
    // Waiting for memory takes most of the time, so the waits of many words overlap.
    Key keys[64];
    std::size_t count = 0;
    const auto visit_keys = [&] {
      const std::span waiting(keys, std::exchange(count, 0));
      for (const Key& key : waiting) {
        const std::byte* entry = &memory_[slots_[key.slot]];
        __builtin_prefetch(entry);
        __builtin_prefetch(entry + entry_bytes(0) / 2);
        __builtin_prefetch(entry + entry_bytes(0) - 2);
      }
      return std::ranges::all_of(waiting, [&](const Key& key) { return visit(find(key, fill)); });
    };
    for_each_word(text, [&](std::size_t start, std::size_t length) {
      keys[count] = key_of(text, start, length);
      __builtin_prefetch(&slots_[keys[count].slot]);
      return ++count < std::size(keys) || visit_keys();
    });
    visit_keys();
  }

 private:
  static constexpr std::size_t kLongest = 96, kMostBytes = 1 << 30;

  struct Key {
    const char* start;
    std::size_t length, slot;
    std::uint64_t head[2];

    std::string_view word() const { return {start, length}; }
    std::string_view tail() const { return word().substr(std::min(length, sizeof head)); }
  };

  Key key_of(std::string_view text, std::size_t start, std::size_t length) const {
    const std::size_t first = std::min<std::size_t>(length, 8);
    const std::size_t second = std::min<std::size_t>(length - first, 8);
    Key key{text.data() + start, length, 0, {}};
    key.head[0] = text::ascii::first(text::load_eight(text, start), first);
    key.head[1] = text::ascii::first(text::load_eight(text, start + first), second);
    std::uint64_t hash = key.head[0] ^ key.head[1] * text::kGoldenRatio;
    if (length > sizeof key.head) hash ^= text::hash_text(key.tail());
    key.slot = text::mix(hash) >> shift_;
    return key;
  }

  WordSum& find(const Key& key, const auto& fill) {
    std::size_t slot = key.slot;
    for (; slots_[slot]; slot = (slot + 1) & (slots_.size() - 1)) {
      WordSum& sum = *std::launder(reinterpret_cast<WordSum*>(&memory_[slots_[slot] - 1]));
      if (sum.head[0] == key.head[0] && sum.head[1] == key.head[1] && sum.length == key.length &&
          (key.length <= sizeof key.head ||
           key.tail() == std::string_view(tail_of(sum), key.tail().size()))) {
        return sum;
      }
    }
    // Such a word seldom comes twice, so it gets the spare place at the end.
    if (key.length > kLongest) return filled(capacity_, key.word(), fill);
    const std::size_t bytes = entry_bytes(key.tail().size());
    if (used_ + bytes > capacity_) {
      std::ranges::fill(slots_, 0);
      used_ = 0;
      slot = key.slot;
    }
    WordSum& sum = filled(used_, key.word(), fill);
    std::ranges::copy(key.head, sum.head);
    std::ranges::copy(key.tail(), tail_of(sum));
    sum.length = static_cast<std::uint16_t>(key.length);
    slots_[slot] = static_cast<std::uint32_t>(used_ + 1);
    used_ += bytes;
    return sum;
  }

  std::size_t entry_bytes(std::size_t tail) const {
    return (sizeof(WordSum) + value_bytes_ + tail + 7) / 8 * 8;
  }

  char* tail_of(WordSum& sum) const { return reinterpret_cast<char*>(sum.values()) + value_bytes_; }

  WordSum& filled(std::size_t offset, std::string_view word, const auto& fill) {
    WordSum& sum = *new (&memory_[offset]) WordSum{};
    std::fill_n(sum.values(), value_bytes_ / sizeof(float), 0.0f);
    fill(word, sum);
    return sum;
  }

  std::size_t value_bytes_, capacity_, used_ = 0;
  std::unique_ptr<std::byte[], void (*)(void*)> memory_;  // It is touched only as words come.
  Table<std::uint32_t> slots_;  // One more than an offset in `memory_`, or 0.
  int shift_;
};

}  // namespace seqassets::fasttext
