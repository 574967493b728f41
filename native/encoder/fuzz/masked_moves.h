// GCC's address sanitizer does not see masked loads and stores. This header comes before each
// kernel's source, and makes every such move first read its chosen lanes in the ordinary way.
#pragma once

// The intrinsics must be declared before the macros take their names. avx512.h explains the rest.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

template <typename Item>
[[gnu::noinline]] Item* touch_lanes(Item* first, unsigned lanes) {
  for (const volatile Item* item = first; lanes; lanes >>= 1, ++item) {
    if (lanes & 1) [[maybe_unused]]
      const Item value = *item;
  }
  return first;
}

template <typename Item>
Item* touch_lanes(Item* first, __m256i lanes) {
  return touch_lanes(first, static_cast<unsigned>(_mm256_movemask_ps(_mm256_castsi256_ps(lanes))));
}

#define _mm256_maskload_ps(from, lanes) _mm256_maskload_ps(touch_lanes(from, lanes), lanes)
#define _mm256_maskstore_ps(to, lanes, x) _mm256_maskstore_ps(touch_lanes(to, lanes), lanes, x)
#define _mm512_maskz_loadu_ps(lanes, from) _mm512_maskz_loadu_ps(lanes, touch_lanes(from, lanes))
#define _mm512_mask_storeu_ps(to, lanes, x) _mm512_mask_storeu_ps(touch_lanes(to, lanes), lanes, x)
#define _mm256_mask_storeu_epi16(to, lanes, x) \
  _mm256_mask_storeu_epi16(touch_lanes(to, lanes), lanes, x)
