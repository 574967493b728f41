// Memory for tables that are read at random places, where small pages double the time of a read.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <new>
#include <vector>

namespace seqassets::fasttext {

template <typename T>
struct HugePages {
  using value_type = T;

  HugePages() = default;
  template <typename Other>
  HugePages(HugePages<Other>) {}
  bool operator==(const HugePages&) const = default;

  T* allocate(std::size_t count) {
    constexpr std::size_t kPage = 2 << 20;
    const std::size_t bytes = count * sizeof(T);
    void* memory = nullptr;
    if (posix_memalign(&memory, bytes < kPage ? 64 : kPage, bytes)) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    if (bytes >= kPage) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return static_cast<T*>(memory);
  }

  void deallocate(T* memory, std::size_t) { std::free(memory); }
};

template <typename T>
using Table = std::vector<T, HugePages<T>>;

}  // namespace seqassets::fasttext
