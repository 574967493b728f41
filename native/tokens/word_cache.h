// The token ids of words that were seen before. It knows no tokenizer: the caller encodes each new
// word, and says where a text may be cut into words.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace seqassets::tokens {

using Id = std::int32_t;
using Offsets = std::span<const std::int64_t>;

// Text n is the UTF-8 in `bytes` from `offsets[n]` up to `offsets[n + 1]`.
struct Texts {
  std::string_view bytes;
  Offsets offsets;
};

// Throws unless they rise, and lie within so many items.
void check_offsets(Offsets offsets, std::size_t size);

// A word starts with the space or line break before it, so the words of a text add up to the text.
struct Cuts {
  // By code point, whether a text is cut where a space follows that character.
  std::vector<std::uint8_t> ends_word;
  // Whether a line break counts as a space.
  bool at_line_breaks = false;

  // The offsets that divide the same bytes into words. An empty text has none.
  std::vector<std::int64_t> word_offsets(const Texts& texts) const;
};

// A batch takes three calls, in this order: `look_up`, `learn` and `write`.
class WordCache {
 public:
  // Before a batch, it forgets all words if they take more than `most_bytes`.
  WordCache(Cuts cuts, std::size_t most_bytes);

  const Cuts& cuts() const { return cuts_; }

  // Gives each new word once. They point into the texts. With `by_word`, `learn` will give the
  // offsets of each word's ids, and not of each text's.
  std::vector<std::string_view> look_up(const Texts& texts, std::size_t threads,
                                        bool by_word = false);

  // Takes the ids of the new words, end to end, and gives the offsets of the texts' ids.
  std::vector<std::int64_t> learn(std::span<const Id> ids, Offsets offsets);

  // `ids` has room for as many ids as the last offset from `learn` says.
  void write(Id* ids) const;

 private:
  using Number = std::uint32_t;

  // A short word's bytes, with zeros after them and its length last. An empty slot's is all zeros.
  struct Key {
    std::uint64_t low = 0, middle = 0, high = 0;
    bool operator==(const Key& other) const {
      return !((low ^ other.low) | (middle ^ other.middle) | (high ^ other.high));
    }
  };

  // Nearly all words are short and have few ids, so finding their ids reads one cache line.
  struct alignas(64) Slot {
    Key key;
    Id ids[8] = {};
    // It is kByNumber if the ids do not fit, or are not known yet.
    std::uint32_t count = 0;
    Number number = 0;
  };

  // A word whose ids are not in a slot. They belong before the direct id at `place`.
  struct Gap {
    std::size_t place;
    std::string_view word;
    Number number;
  };

  // What one thread has found in a run of texts.
  struct alignas(64) Share {
    std::vector<Id> direct;
    std::size_t direct_count = 0;
    std::vector<Gap> gaps;
    // For each text or word, how many direct ids and how many gaps lie before its end.
    std::vector<std::pair<std::size_t, std::size_t>> ends;
    std::size_t first_id = 0;
  };

  static Key key_of(std::string_view word, const char* readable_end);
  std::size_t home_of(Key key) const;
  std::size_t slot_of(Key key, std::size_t home) const;
  std::span<const Id> ids_of(Number number) const;
  template <bool kByWord>
  void read(const Texts& texts, Share& share) const;
  Number number_of(std::string_view word);
  void resize(std::size_t slot_count);
  void clear();

  Cuts cuts_;
  std::size_t most_bytes_;
  std::vector<Slot> slots_;
  int shift_ = 0;
  std::size_t short_count_ = 0, long_bytes_ = 0;
  std::deque<std::string> long_words_;
  std::unordered_map<std::string_view, Number> long_numbers_;
  // The ids of all words end to end, and where each word's start.
  std::vector<Id> ids_;
  std::vector<std::size_t> starts_;
  std::vector<std::string_view> new_words_;
  std::vector<Share> shares_;
};

}  // namespace seqassets::tokens
