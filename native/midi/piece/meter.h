#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "piece/piece.h"

namespace midi {

struct Meter {
  uint8_t numerator = 4;
  uint8_t denominator = 4;

  bool operator==(const Meter&) const = default;

  // A bar's length, rounded down, in a unit of which a quarter note has `per_quarter`.
  constexpr uint32_t length(uint32_t per_quarter) const {
    return per_quarter * 4 * numerator / denominator;
  }
};

// The meters that have a token, in the order of their values.
inline constexpr std::array<Meter, 36> kMeters = {{
    {1, 2},  {1, 4},  {1, 8},  {1, 16}, {2, 1},  {2, 2},   {2, 4},   {2, 8},  {3, 1},
    {3, 2},  {3, 4},  {3, 8},  {4, 2},  {4, 4},  {4, 8},   {5, 4},   {5, 8},  {6, 2},
    {6, 4},  {6, 8},  {7, 4},  {7, 8},  {8, 4},  {8, 8},   {9, 4},   {9, 8},  {9, 16},
    {10, 4}, {10, 8}, {11, 8}, {12, 4}, {12, 8}, {13, 16}, {15, 16}, {16, 4}, {17, 16},
}};

// The longest of them, 16/4.
inline constexpr uint32_t kMaxBarSteps = 16 * kStepsPerQuarter;

// A meter's place in kMeters, if it has one.
inline std::optional<uint8_t> meter_value(Meter meter) {
  static constexpr auto kPlaces = [] {
    std::array<std::array<uint8_t, 17>, 18> places{};  // counted from 1
    uint8_t place = 0;
    for (const Meter known : kMeters) places[known.numerator][known.denominator] = ++place;
    return places;
  }();
  if (meter.numerator >= kPlaces.size() || meter.denominator >= kPlaces[0].size()) return {};
  const uint8_t place = kPlaces[meter.numerator][meter.denominator];
  if (place == 0) return {};
  return static_cast<uint8_t>(place - 1);
}

Meter meter_of(const auto& piece, size_t bar) {
  return {piece.numerator[bar], piece.denominator[bar]};
}

}  // namespace midi
