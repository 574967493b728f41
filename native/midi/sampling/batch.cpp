#include "sampling/batch.h"

#include <algorithm>
#include <future>

namespace midi {
namespace {

constexpr size_t kMaxThreads = 256;
constexpr size_t kMaxPaddedTokens = size_t{1} << 28;  // 2 GiB an array

// If several parts throw, the first one's error wins, as it would on one thread.
void in_parallel(size_t parts, const auto& work) {
  std::vector<std::future<void>> others;  // each waits for its thread when destroyed
  for (size_t part = 1; part < parts; ++part) {
    others.push_back(std::async(std::launch::async, [&work, part] { work(part); }));
  }
  work(0);
  for (auto& other : others) other.get();
}

}  // namespace

Batch::Batch(const Sampler& sampler, uint64_t epoch, std::span<const uint64_t> numbers,
             size_t threads)
    : row_count_(numbers.size()),
      parts_(std::clamp<size_t>(std::min(threads, numbers.size()), 1, kMaxThreads)) {
  const size_t longest = kMaxPaddedTokens / std::max<size_t>(row_count_, 1);
  in_parallel(parts_.size(), [&](size_t part) {
    Rows rows;  // local, so that threads share no cache line
    const size_t first = first_row(part);
    sampler.draw(epoch, numbers.subspan(first, first_row(part + 1) - first), longest, rows);
    parts_[part] = std::move(rows);
  });
  for (const Rows& rows : parts_) {
    for (const int32_t length : rows.lengths)
      width_ = std::max(width_, static_cast<size_t>(length));
  }
}

void Batch::pad(const PaddedArrays& out, int64_t label_padding) const {
  in_parallel(parts_.size(), [&](size_t part) {
    const TokenId* ids = parts_[part].ids.data();
    size_t offset = first_row(part) * width_;
    for (const int32_t length : parts_[part].lengths) {
      const size_t padding = width_ - static_cast<size_t>(length);
      std::fill_n(std::copy_n(ids, length, out.ids + offset), padding, 0);
      if (out.mask) std::fill_n(std::fill_n(out.mask + offset, length, 1), padding, 0);
      if (out.labels) {
        std::fill_n(std::copy_n(out.ids + offset, length, out.labels + offset), padding,
                    label_padding);
      }
      ids += length;
      offset += width_;
    }
  });
}

}  // namespace midi
