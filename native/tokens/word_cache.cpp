#include "word_cache.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <future>
#include <memory>
#include <stdexcept>

namespace seqassets::tokens {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t kLongestShort = 23, kIdsInSlot = 8, kFirstSlotCount = 1 << 10;
constexpr std::uint32_t kByNumber = ~0u, kNew = ~0u;
// What a long word costs besides its bytes: a string, and a node of the map.
constexpr std::size_t kLongWordBytes = 96;
// Less text than this does not repay starting a thread.
constexpr std::size_t kBytesAThread = 1 << 17;
// The slots of the words in so many bytes are fetched together.
constexpr std::size_t kWindow = 512;

std::size_t at(Offsets offsets, std::size_t n) { return static_cast<std::size_t>(offsets[n]); }

std::string_view text_at(const Texts& texts, std::size_t n) {
  return texts.bytes.substr(at(texts.offsets, n), at(texts.offsets, n + 1) - at(texts.offsets, n));
}

std::uint64_t load_eight(const void* bytes) {
  std::uint64_t eight;
  std::memcpy(&eight, bytes, 8);
  return eight;
}

// The character that ends at `end`. One beyond U+FFFF, or one that is not UTF-8, gives U+10000.
inline char32_t code_before(std::string_view text, std::size_t end) {
  const auto back = [&](std::size_t n) -> char32_t {
    return n <= end ? static_cast<unsigned char>(text[end - n]) : 0;
  };
  const char32_t last = back(1);
  if (last < 0x80) return last;
  if (back(2) >> 5 == 6) return (back(2) & 0x1f) << 6 | (last & 0x3f);
  if (back(3) >> 4 == 14) return (back(3) & 0xf) << 12 | (back(2) & 0x3f) << 6 | (last & 0x3f);
  return 0x10000;
}

// A bit for each of 64 bytes that is `first` or `second`. Compilers turn it into vector code.
std::uint64_t places_of(const char* bytes, char first, char second) {
  std::uint8_t flags[64];
  for (int n = 0; n < 64; ++n) flags[n] = (bytes[n] == first) | (bytes[n] == second);
  std::uint64_t places = 0;
  for (int n = 0; n < 64; n += 8) places |= (load_eight(flags + n) * 0x0102040810204080 >> 56) << n;
  return places;
}

// Calls `use` with a few words at a time, as their first start and then the end of each.
void cut(const Cuts& cuts, std::string_view text, const auto& use) {
  const std::span<const std::uint8_t> ends_word = cuts.ends_word;
  const char other_space = cuts.at_line_breaks ? '\n' : ' ';
  std::size_t edges[kWindow + 2];
  edges[0] = 0;
  for (std::size_t window = 0; window < text.size(); window += kWindow) {
    const std::size_t stop = std::min(text.size(), window + kWindow);
    std::size_t count = 1;
    for (std::size_t block = window; block < stop; block += 64) {
      char padded[64];
      const char* bytes = text.data() + block;
      if (stop - block < 64) {
        std::memset(padded, 0, 64);
        bytes = static_cast<char*>(std::memcpy(padded, bytes, stop - block));
      }
      std::uint64_t places = places_of(bytes, ' ', other_space) & ~std::uint64_t{block == 0};
      for (; places; places &= places - 1) {
        edges[count] = block + static_cast<std::size_t>(std::countr_zero(places));
        const char32_t code = code_before(text, edges[count]);
        count += code < ends_word.size() && ends_word[code];
      }
    }
    if (stop == text.size()) edges[count++] = stop;
    use(std::span<const std::size_t>(edges, count));
    edges[0] = edges[count - 1];
  }
}

// Reads at random from a large table would otherwise spend most of their time on finding the page.
void prefer_large_pages([[maybe_unused]] void* start, [[maybe_unused]] std::size_t size) {
#ifdef MADV_HUGEPAGE
  if (std::align(4096, 1, start, size)) madvise(start, size, MADV_HUGEPAGE);
#endif
}

void in_threads(std::size_t count, const auto& work) {
  std::vector<std::future<void>> others;
  for (std::size_t n = 1; n < count; ++n) others.push_back(std::async(std::launch::async, work, n));
  work(std::size_t{0});
  for (auto& other : others) other.get();
}

}  // namespace

void check_offsets(Offsets offsets, std::size_t size) {
  if (offsets.empty() || offsets.front() < 0 || !std::ranges::is_sorted(offsets) ||
      static_cast<std::size_t>(offsets.back()) > size) {
    throw std::invalid_argument("the offsets are damaged");
  }
}

std::vector<std::int64_t> Cuts::word_offsets(const Texts& texts) const {
  check_offsets(texts.offsets, texts.bytes.size());
  std::vector<std::int64_t> offsets{texts.offsets[0]};
  for (std::size_t row = 0; row + 1 < texts.offsets.size(); ++row) {
    cut(*this, text_at(texts, row), [&](std::span<const std::size_t> edges) {
      for (const std::size_t end : edges.subspan(1)) {
        offsets.push_back(texts.offsets[row] + static_cast<std::int64_t>(end));
      }
    });
  }
  return offsets;
}

WordCache::WordCache(Cuts cuts, std::size_t most_bytes)
    : cuts_(std::move(cuts)), most_bytes_(most_bytes) {
  clear();
}

void WordCache::clear() {
  slots_.clear();
  resize(kFirstSlotCount);
  short_count_ = long_bytes_ = 0;
  long_numbers_.clear();
  long_words_.clear();
  ids_.clear();
  starts_ = {0};
  new_words_.clear();
}

void WordCache::resize(std::size_t slot_count) {
  std::vector<Slot> old;
  old.swap(slots_);
  slots_.reserve(slot_count);
  prefer_large_pages(slots_.data(), slot_count * sizeof(Slot));
  slots_.resize(slot_count);
  shift_ = 64 - std::countr_zero(slot_count);
  // The words that came first tend to be the commonest, so they get first choice of a slot.
  std::vector<const Slot*> by_number(starts_.size() + new_words_.size());
  for (const Slot& slot : old) {
    if (slot.key.high) by_number[slot.number] = &slot;
  }
  for (const Slot* slot : by_number) {
    if (slot) slots_[slot_of(slot->key, home_of(slot->key))] = *slot;
  }
}

// Any word may be given, but only a short one gets a key of its own.
inline WordCache::Key WordCache::key_of(std::string_view word, const char* readable_end) {
  static constexpr auto kMasks = [] {
    std::array<std::uint8_t, kLongestShort + sizeof(Key)> masks{};
    std::fill_n(masks.begin(), kLongestShort, 0xff);
    return masks;
  }();
  const std::size_t size = std::min(word.size(), kLongestShort);
  char padded[sizeof(Key)];
  const char* bytes = word.data();
  if (static_cast<std::size_t>(readable_end - bytes) < sizeof padded) [[unlikely]] {
    std::memset(padded, 0, sizeof padded);
    bytes = static_cast<char*>(std::memcpy(padded, bytes, size));
  }
  const std::uint8_t* const mask = kMasks.data() + kLongestShort - size;
  const auto part = [&](std::size_t n) { return load_eight(bytes + n) & load_eight(mask + n); };
  return {part(0), part(8), part(16) | std::uint64_t{size} << 56};
}

inline std::size_t WordCache::home_of(Key key) const {
  const std::uint64_t hash = key.low * 0x9e3779b97f4a7c15 + key.middle * 0xbf58476d1ce4e5b9 +
                             key.high * 0xd6e8feb86659fd93;
  return (hash ^ hash >> 32) * 0x94d049bb133111eb >> shift_;
}

// Where the key is, or would go.
inline std::size_t WordCache::slot_of(Key key, std::size_t home) const {
  while (slots_[home].key != key && slots_[home].key.high) home = (home + 1) & (slots_.size() - 1);
  return home;
}

std::span<const Id> WordCache::ids_of(Number number) const {
  return {ids_.data() + starts_[number], ids_.data() + starts_[number + 1]};
}

// It changes nothing but `share`, so several threads can read at once.
template <bool kByWord>
void WordCache::read(const Texts& texts, Share& share) const {
  share.direct_count = 0;
  share.gaps.clear();
  share.ends.clear();
  const char* const readable_end = texts.bytes.data() + texts.bytes.size();
  Key keys[kWindow + 1];
  std::size_t homes[kWindow + 1];
  for (std::size_t row = 0; row + 1 < texts.offsets.size(); ++row) {
    const std::string_view text = text_at(texts, row);
    cut(cuts_, text, [&](std::span<const std::size_t> edges) {
      const std::size_t count = edges.size() - 1;
      const auto word_at = [&](std::size_t n) {
        return std::string_view(text.data() + edges[n], edges[n + 1] - edges[n]);
      };
      for (std::size_t n = 0; n < count; ++n) {
        keys[n] = key_of(word_at(n), readable_end);
        homes[n] = home_of(keys[n]);
        __builtin_prefetch(&slots_[homes[n]]);
      }
      std::size_t place = share.direct_count;
      if (const std::size_t room = place + kIdsInSlot * count; share.direct.size() < room) {
        share.direct.resize(room + room / 4);
      }
      Id* const direct = share.direct.data();
      for (std::size_t n = 0; n < count; ++n) {
        const std::string_view word = word_at(n);
        if (word.size() > kLongestShort) [[unlikely]] {
          const auto found = long_numbers_.find(word);
          share.gaps.push_back({place, word, found == long_numbers_.end() ? kNew : found->second});
        } else if (const Slot& slot = slots_[slot_of(keys[n], homes[n])];
                   !slot.key.high || slot.count == kByNumber) [[unlikely]] {
          share.gaps.push_back({place, word, slot.key.high ? slot.number : kNew});
        } else {
          std::memcpy(direct + place, slot.ids, sizeof slot.ids);
          place += slot.count;
        }
        if constexpr (kByWord) share.ends.emplace_back(place, share.gaps.size());
      }
      share.direct_count = place;
    });
    if constexpr (!kByWord) share.ends.emplace_back(share.direct_count, share.gaps.size());
  }
}

// For a word that was not known before this batch.
WordCache::Number WordCache::number_of(std::string_view word) {
  const auto next = static_cast<Number>(starts_.size() - 1 + new_words_.size());
  if (word.size() > kLongestShort) {
    if (const auto found = long_numbers_.find(word); found != long_numbers_.end()) {
      return found->second;
    }
    new_words_.push_back(word);
    long_numbers_.emplace(long_words_.emplace_back(word), next);
    long_bytes_ += word.size() + kLongWordBytes;
    return next;
  }
  const Key key = key_of(word, word.data() + word.size());
  Slot& slot = slots_[slot_of(key, home_of(key))];
  if (slot.key.high) return slot.number;
  new_words_.push_back(word);
  slot = {key, {}, kByNumber, next};
  if (2 * ++short_count_ > slots_.size()) resize(2 * slots_.size());
  return next;
}

std::vector<std::string_view> WordCache::look_up(const Texts& texts, std::size_t threads,
                                                 bool by_word) {
  check_offsets(texts.offsets, texts.bytes.size());
  const std::size_t bytes = short_count_ * 2 * sizeof(Slot) + long_bytes_ +
                            ids_.size() * sizeof(Id) + starts_.size() * sizeof(std::size_t);
  // Words without ids are left over from a batch that failed.
  if (bytes > most_bytes_ || !new_words_.empty()) clear();

  const Offsets offsets = texts.offsets;
  const auto size = static_cast<std::size_t>(offsets.back() - offsets.front());
  shares_.resize(std::max<std::size_t>(1, std::min(threads, size / kBytesAThread)));
  const auto first_row = [&](std::size_t share) {
    if (share == shares_.size()) return offsets.end() - 1;
    const auto start = static_cast<std::int64_t>(size * share / shares_.size());
    return std::ranges::lower_bound(offsets, offsets.front() + start);
  };
  in_threads(shares_.size(), [&](std::size_t n) {
    const Texts own{texts.bytes, Offsets(first_row(n), first_row(n + 1) + 1)};
    by_word ? read<true>(own, shares_[n]) : read<false>(own, shares_[n]);
  });
  for (Share& share : shares_) {
    for (Gap& gap : share.gaps) {
      if (gap.number == kNew) gap.number = number_of(gap.word);
    }
  }
  return new_words_;
}

std::vector<std::int64_t> WordCache::learn(std::span<const Id> ids, Offsets offsets) {
  check_offsets(offsets, ids.size());
  if (offsets.size() != new_words_.size() + 1) {
    throw std::invalid_argument("each new word needs one row of ids");
  }
  for (std::size_t n = 0; n < new_words_.size(); ++n) {
    const std::string_view word = new_words_[n];
    const auto own = ids.subspan(at(offsets, n), at(offsets, n + 1) - at(offsets, n));
    ids_.insert(ids_.end(), own.begin(), own.end());
    starts_.push_back(ids_.size());
    if (word.size() > kLongestShort || own.size() > kIdsInSlot) continue;
    const Key key = key_of(word, word.data() + word.size());
    Slot& slot = slots_[slot_of(key, home_of(key))];
    std::ranges::copy(own, slot.ids);
    slot.count = static_cast<std::uint32_t>(own.size());
  }
  new_words_.clear();

  std::size_t row = 0;
  for (const Share& share : shares_) row += share.ends.size();
  std::vector<std::int64_t> text_offsets(row + 1);
  row = 0;
  for (Share& share : shares_) {
    share.first_id = static_cast<std::size_t>(text_offsets[row]);
    std::size_t gap = 0, in_gaps = 0;
    for (const auto& [direct_end, gap_end] : share.ends) {
      for (; gap < gap_end; ++gap) in_gaps += ids_of(share.gaps[gap].number).size();
      text_offsets[++row] = static_cast<std::int64_t>(share.first_id + direct_end + in_gaps);
    }
  }
  return text_offsets;
}

void WordCache::write(Id* ids) const {
  in_threads(shares_.size(), [&](std::size_t n) {
    const Share& share = shares_[n];
    const Id* const direct = share.direct.data();
    Id* out = ids + share.first_id;
    std::size_t done = 0;
    for (const Gap& gap : share.gaps) {
      out = std::copy(direct + done, direct + gap.place, out);
      out = std::ranges::copy(ids_of(gap.number), out).out;
      done = gap.place;
    }
    std::copy(direct + done, direct + share.direct_count, out);
  });
}

}  // namespace seqassets::tokens
