// As much of the protobuf wire format as Jagged corpora need.
#pragma once

#include "files/byte_reader.h"
#include "piece/errors.h"

namespace midi::protobuf {

inline void expect(bool holds) {
  if (!holds) [[unlikely]]
    throw Unreadable("not a valid protobuf message");
}

inline uint64_t read_varint(ByteReader& in) {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    expect(shift < 64 && in.left() > 0);
    const uint8_t byte = in.byte();
    value |= uint64_t{byte & 0x7fu} << shift;
    if (byte < 0x80) return value;
  }
}

struct Field {
  enum Type { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

  uint64_t number;
  uint64_t type;
  uint64_t varint = 0;
  Bytes body = {};

  uint64_t as_uint64() const {
    expect(type == kVarint);
    return varint;
  }
  int32_t as_int32() const { return static_cast<int32_t>(as_uint64()); }
  Bytes as_message() const {
    expect(type == kBytes);
    return body;
  }
  // A repeated integer field may come one value at a time, or packed.
  void for_each_varint(auto&& visit) const {
    if (type != kBytes) return visit(as_uint64());
    for (ByteReader in(body); in.left() > 0;) visit(read_varint(in));
  }
};

void for_each_field(Bytes message, auto&& visit) {
  for (ByteReader in(message); in.left() > 0;) {
    const uint64_t tag = read_varint(in);
    Field field{.number = tag >> 3, .type = tag & 7};
    if (field.type == Field::kVarint) {
      field.varint = read_varint(in);
    } else if (field.type == Field::kBytes) {
      field.body = in.take(read_varint(in));
    } else {
      expect(field.type == Field::kFixed32 || field.type == Field::kFixed64);
      in.take(field.type == Field::kFixed32 ? 4 : 8);
    }
    expect(field.number > 0 && !in.overran());
    visit(field);
  }
}

}  // namespace midi::protobuf
