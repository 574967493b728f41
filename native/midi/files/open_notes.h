#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace midi {

// Notes that have started and not yet ended, in one first-in, first-out queue for each key.
class OpenNotes {
 public:
  explicit OpenNotes(size_t keys) : queues_(keys) {}

  // Notes are numbered from 0 in the order in which they open.
  void open(size_t key) {
    const auto note = static_cast<uint32_t>(links_.size());
    links_.push_back({kNone, static_cast<uint32_t>(key)});
    Queue& queue = queues_[key];
    (queue.oldest == kNone ? queue.oldest : links_[queue.newest].next) = note;
    queue.newest = note;
    ++count_;
  }

  // The number of the oldest open note with this key, which is now closed.
  std::optional<uint32_t> close(size_t key) {
    const uint32_t note = queues_[key].oldest;
    if (note == kNone) return {};
    queues_[key].oldest = links_[note].next;
    --count_;
    return note;
  }

  // The number of the note that the next end with this key would close.
  std::optional<uint32_t> oldest(size_t key) const {
    if (queues_[key].oldest == kNone) return {};
    return queues_[key].oldest;
  }

  bool any() const { return count_ > 0; }

  // Takes time in proportion to the notes, not the keys: a file may have thousands of tracks.
  void clear() {
    if (any()) {
      for (const Link& link : links_) queues_[link.key] = {};
    }
    links_.clear();
    count_ = 0;
  }

 private:
  static constexpr uint32_t kNone = UINT32_MAX;
  struct Queue {
    uint32_t oldest = kNone;
    uint32_t newest = kNone;
  };
  struct Link {
    uint32_t next;
    uint32_t key;
  };

  std::vector<Queue> queues_;
  std::vector<Link> links_;
  size_t count_ = 0;
};

}  // namespace midi
