#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

namespace midi {

// A stable sort that takes linear time, and allocates nothing, when items are close to their
// places, as notes in time order are. It is O(n log n) for any other order.
template <class T>
void sort_nearly_sorted(std::span<T> items, auto key) {
  size_t moves_left = 16 * items.size();
  for (size_t next = 1; next < items.size(); ++next) {
    if (key(items[next - 1]) <= key(items[next])) continue;
    const T item = items[next];
    size_t place = next;
    for (; place > 0 && key(item) < key(items[place - 1]); --place) items[place] = items[place - 1];
    items[place] = item;
    if (next - place > moves_left) {
      std::stable_sort(items.begin(), items.end(),
                       [&](const T& a, const T& b) { return key(a) < key(b); });
      return;
    }
    moves_left -= next - place;
  }
}

}  // namespace midi
