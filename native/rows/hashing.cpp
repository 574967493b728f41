// The constants and steps are those of the XXH3 specification, for inputs of up to 240 bytes.
#include "hashing.h"

#include <bit>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace seqassets::rows {
namespace {

static_assert(std::endian::native == std::endian::little);

using std::size_t;
using std::uint32_t;
using std::uint64_t;
using Data = const unsigned char*;

constexpr uint64_t kPrime1 = 0x9e3779b185ebca87, kPrime2 = 0xc2b2ae3d27d4eb4f;
constexpr uint64_t kPrime3 = 0x165667b19e3779f9, kPrime4 = 0x85ebca77c2b2ae63;
constexpr uint64_t kSmallPrime = 0x85ebca77;

constexpr unsigned char kSecret[] = {
    0xb8, 0xfe, 0x6c, 0x39, 0x23, 0xa4, 0x4b, 0xbe, 0x7c, 0x01, 0x81, 0x2c, 0xf7, 0x21, 0xad, 0x1c,
    0xde, 0xd4, 0x6d, 0xe9, 0x83, 0x90, 0x97, 0xdb, 0x72, 0x40, 0xa4, 0xa4, 0xb7, 0xb3, 0x67, 0x1f,
    0xcb, 0x79, 0xe6, 0x4e, 0xcc, 0xc0, 0xe5, 0x78, 0x82, 0x5a, 0xd0, 0x7d, 0xcc, 0xff, 0x72, 0x21,
    0xb8, 0x08, 0x46, 0x74, 0xf7, 0x43, 0x24, 0x8e, 0xe0, 0x35, 0x90, 0xe6, 0x81, 0x3a, 0x26, 0x4c,
    0x3c, 0x28, 0x52, 0xbb, 0x91, 0xc3, 0x00, 0xcb, 0x88, 0xd0, 0x65, 0x8b, 0x1b, 0x53, 0x2e, 0xa3,
    0x71, 0x64, 0x48, 0x97, 0xa2, 0x0d, 0xf9, 0x4e, 0x38, 0x19, 0xef, 0x46, 0xa9, 0xde, 0xac, 0xd8,
    0xa8, 0xfa, 0x76, 0x3f, 0xe3, 0x9c, 0x34, 0x3f, 0xf9, 0xdc, 0xbb, 0xc7, 0xc7, 0x0b, 0x4f, 0x1d,
    0x8a, 0x51, 0xe0, 0x4b, 0xcd, 0xb4, 0x59, 0x31, 0xc8, 0x9f, 0x7e, 0xc9, 0xd9, 0x78, 0x73, 0x64,
    0xea, 0xc5, 0xac, 0x83, 0x34, 0xd3, 0xeb, 0xc3};

struct Halves {
  uint64_t low, high;
};

template <typename T = uint64_t>
T load(Data at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

// Two neighbouring words of the secret, as one.
template <typename T = uint64_t>
uint64_t secret_pair(size_t at) {
  return load<T>(kSecret + at) ^ load<T>(kSecret + at + sizeof(T));
}

Halves multiply(uint64_t a, uint64_t b) {
  __extension__ const auto product = static_cast<unsigned __int128>(a) * b;
  return {static_cast<uint64_t>(product), static_cast<uint64_t>(product >> 64)};
}

uint64_t avalanche(uint64_t value) {
  value = (value ^ value >> 37) * 0x165667919e3779f9;
  return value ^ value >> 32;
}

uint64_t strong_avalanche(uint64_t value) {
  value = (value ^ value >> 33) * kPrime2;
  value = (value ^ value >> 29) * kPrime3;
  return value ^ value >> 32;
}

Halves of_1_to_3(Data data, size_t size, uint64_t seed) {
  const auto bytes =
      static_cast<uint32_t>(size_t{data[size - 1]} | size << 8 | size_t{data[0]} << 16 |
                            size_t{data[size / 2]} << 24);
  return {strong_avalanche(bytes ^ (secret_pair<uint32_t>(0) + seed)),
          strong_avalanche(std::rotl(__builtin_bswap32(bytes), 13) ^
                           (secret_pair<uint32_t>(8) - seed))};
}

Halves of_4_to_8(Data data, size_t size, uint64_t seed) {
  seed ^= uint64_t{__builtin_bswap32(static_cast<uint32_t>(seed))} << 32;
  const uint64_t bytes = load<uint32_t>(data) | uint64_t{load<uint32_t>(data + size - 4)} << 32;
  auto [low, high] = multiply(bytes ^ (secret_pair(16) + seed), kPrime1 + (size << 2));
  high += low << 1;
  low ^= high >> 3;
  low = (low ^ low >> 35) * 0x9fb21c651e98df25;
  return {low ^ low >> 28, avalanche(high)};
}

Halves of_9_to_16(Data data, size_t size, uint64_t seed) {
  const uint64_t last = load(data + size - 8), keyed = last ^ (secret_pair(48) + seed);
  auto [low, high] = multiply(load(data) ^ last ^ (secret_pair(32) - seed), kPrime1);
  low += (size - 1) << 54;
  high += keyed + (keyed & 0xffffffff) * (kSmallPrime - 1);
  const Halves mixed = multiply(low ^ __builtin_bswap64(high), kPrime2);
  return {avalanche(mixed.low), avalanche(mixed.high + high * kPrime2)};
}

uint64_t mix_16(Data data, size_t secret, uint64_t seed) {
  const auto [low, high] = multiply(load(data) ^ (load(kSecret + secret) + seed),
                                    load(data + 8) ^ (load(kSecret + secret + 8) - seed));
  return low ^ high;
}

void mix_32(Halves& state, Data first, Data second, size_t secret, uint64_t seed) {
  state.low = (state.low + mix_16(first, secret, seed)) ^ (load(second) + load(second + 8));
  state.high = (state.high + mix_16(second, secret + 16, seed)) ^ (load(first) + load(first + 8));
}

Halves of_17_to_240(Data data, size_t size, uint64_t seed) {
  Halves state{size * kPrime1, 0};
  if (size <= 128) {
    for (size_t round = (size - 1) / 32 + 1; round-- > 0;) {
      mix_32(state, data + 16 * round, data + size - 16 * (round + 1), 32 * round, seed);
    }
  } else {
    for (size_t at = 0; at < 128; at += 32) mix_32(state, data + at, data + at + 16, at, seed);
    state = {avalanche(state.low), avalanche(state.high)};
    for (size_t at = 128; at + 32 <= size; at += 32) {
      mix_32(state, data + at, data + at + 16, at - 125, seed);
    }
    mix_32(state, data + size - 16, data + size - 32, 103, 0 - seed);
  }
  const uint64_t high = state.low * kPrime1 + state.high * kPrime4 + (size - seed) * kPrime2;
  return {avalanche(state.low + state.high), 0 - avalanche(high)};
}

Halves hash(Data data, size_t size, uint64_t seed) {
  if (size > 16) return of_17_to_240(data, size, seed);
  if (size > 8) return of_9_to_16(data, size, seed);
  if (size > 3) return of_4_to_8(data, size, seed);
  if (size > 0) return of_1_to_3(data, size, seed);
  return {strong_avalanche(seed ^ secret_pair(64)), strong_avalanche(seed ^ secret_pair(80))};
}

}  // namespace

void hash_pieces(std::span<const std::byte> data, std::span<const std::int64_t> offsets,
                 uint64_t seed, uint64_t* out) {
  for (size_t row = 0; row + 1 < offsets.size(); ++row) {
    const std::int64_t start = offsets[row], stop = offsets[row + 1];
    if (start < 0 || stop < start || std::cmp_greater(stop, data.size())) {
      throw std::invalid_argument("an offset lies outside the data");
    }
    const auto size = static_cast<size_t>(stop - start);
    if (size > kLongestHashed) continue;
    const auto [low, high] = hash(reinterpret_cast<Data>(data.data()) + start, size, seed);
    out[2 * row] = __builtin_bswap64(high);
    out[2 * row + 1] = __builtin_bswap64(low);
  }
}

}  // namespace seqassets::rows
