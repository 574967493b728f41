// Rows drawn and padded on several threads.
#pragma once

#include <span>
#include <vector>

#include "sampling/sampler.h"

namespace midi {

// Row-major arrays of rows x width. The mask and the labels may be null.
struct PaddedArrays {
  int64_t* ids;
  int64_t* mask;
  int64_t* labels;
};

// Threads last only as long as a call, so a process may fork between calls.
class Batch {
 public:
  Batch(const Sampler& sampler, uint64_t epoch, std::span<const uint64_t> numbers, size_t threads);

  size_t row_count() const { return row_count_; }
  // The length of the longest row.
  size_t width() const { return width_; }
  void pad(const PaddedArrays& out, int64_t label_padding) const;

  // One of the lists of Rows, for the whole batch.
  template <class T>
  std::vector<T> gather(std::vector<T> Rows::*list) const {
    std::vector<T> all;
    for (const Rows& part : parts_) all.insert(all.end(), (part.*list).begin(), (part.*list).end());
    return all;
  }

 private:
  size_t first_row(size_t part) const { return row_count_ * part / parts_.size(); }

  size_t row_count_;
  std::vector<Rows> parts_;  // one a thread
  size_t width_ = 0;
};

}  // namespace midi
