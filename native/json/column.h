// A column of a known type while it is filled, in Arrow's layout.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <string>
#include <vector>

namespace seqassets::json {

// A growing buffer that, unlike a vector, can be written to before its size is known.
class Bytes {
 public:
  // Where at least `count` more bytes fit. `advance` keeps those that were written.
  char* room(std::size_t count) {
    if (capacity_ - size_ < count) grow(count);
    return data_.get() + size_;
  }
  void advance(std::size_t count) { size_ += count; }
  void clear() { size_ = 0; }

  template <typename T>
  void push(T value) {
    std::memcpy(room(sizeof value), &value, sizeof value);
    advance(sizeof value);
  }

  void push_bit(std::size_t index, bool bit) {
    if (index % 8 == 0) push<char>(0);
    data_.get()[index / 8] |= static_cast<char>(bit << (index % 8));
  }

  const char* data() const { return data_.get(); }
  std::size_t size() const { return size_; }

 private:
  struct Free {
    void operator()(char* data) const { std::free(data); }
  };

  void grow(std::size_t count) {
    const std::size_t capacity = std::max(2 * capacity_, size_ + count + 64);
    char* const larger = static_cast<char*>(std::realloc(data_.get(), capacity));
    if (!larger) throw std::bad_alloc();
    static_cast<void>(data_.release());
    data_.reset(larger);
    capacity_ = capacity;
  }

  std::unique_ptr<char, Free> data_;
  std::size_t size_ = 0, capacity_ = 0;
};

enum class Kind { null, boolean, integer, real, text, list, object };

struct Column {
  Column(Kind its_kind, std::string its_key, std::vector<Column> its_children)
      : kind(its_kind), key(std::move(its_key)), children(std::move(its_children)) {
    if (kind == Kind::text || kind == Kind::list) offsets.push<std::int32_t>(0);
  }

  // Call this when the value, or what stands in for a null, has been added.
  void end_value(bool is_valid) {
    if (kind == Kind::text) offsets.push(static_cast<std::int32_t>(values.size()));
    if (kind == Kind::list) offsets.push(static_cast<std::int32_t>(children[0].length));
    validity.push_bit(length++, is_valid);
    nulls += !is_valid;
  }

  void add_null() {
    if (kind == Kind::boolean) values.push_bit(length, false);
    if (kind == Kind::integer || kind == Kind::real) values.push<std::int64_t>(0);
    if (kind == Kind::object) {
      for (Column& member : children) member.add_null();
    }
    end_value(false);
  }

  Kind kind;
  std::string key;
  // An object's members, or a list's one column of items.
  std::vector<Column> children;
  std::size_t length = 0, nulls = 0;
  Bytes validity, offsets, values;
};

}  // namespace seqassets::json
