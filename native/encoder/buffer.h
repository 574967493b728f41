// Memory for weights and activations.
#pragma once

#include <sys/mman.h>
#ifdef SEQASSETS_SANITIZED
#include <sanitizer/asan_interface.h>
#endif

#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

namespace seqassets::encoder {

constexpr std::size_t round_up(std::size_t count, std::size_t step) {
  return (count + step - 1) / step * step;
}

// Zeroed words of 32 bits. Each holds a float, or two bfloat16 values.
class Buffer {
 public:
  Buffer() = default;

  explicit Buffer(std::size_t words) : size_(words) {
    constexpr std::size_t kHugePage = 2 << 20, kCacheLine = 64;
    const std::size_t alignment = words * sizeof(float) >= kHugePage ? kHugePage : kCacheLine;
    const std::size_t bytes = round_up(words * sizeof(float) + 1, alignment);
    words_.reset(static_cast<float*>(std::aligned_alloc(alignment, bytes)));
    if (!words_) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    // Every batch streams all the weights, and small pages would overflow the TLB.
    if (alignment == kHugePage) madvise(words_.get(), bytes, MADV_HUGEPAGE);
#endif
    std::memset(words_.get(), 0, bytes);
#ifdef SEQASSETS_SANITIZED
    // The padding would otherwise hide an access just past the end.
    __asan_poison_memory_region(words_.get() + words, bytes - words * sizeof(float));
#endif
  }

  float* data() const { return words_.get(); }
  std::size_t size() const { return size_; }

 private:
  struct Free {
    void operator()(float* words) const { std::free(words); }
  };
  std::unique_ptr<float, Free> words_;
  std::size_t size_ = 0;
};

// Rows that lie `stride` words apart.
struct Rows {
  float* first;
  std::size_t stride;

  float* operator[](std::size_t row) const { return first + row * stride; }
  Rows from(std::size_t row, std::size_t word = 0) const { return {(*this)[row] + word, stride}; }
};

// What goes into a matrix product. Sums are always float32.
enum class Precision { kFloat32, kBfloat16 };

constexpr std::size_t words_for(std::size_t values, Precision precision) {
  return precision == Precision::kFloat32 ? values : values / 2;
}

}  // namespace seqassets::encoder
