// The token ids of MIDI-GPT's published encoders.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace midi {

using TokenId = uint16_t;

// In the order of their ids. Each encoder lacks some.
// clang-format off
enum class Token : uint8_t {
  PieceStart, Genre, Track, TrackEnd, Bar, BarEnd, TimeSig, Instrument, NumBars,
  NoteOnset, NoteDuration, TimeAbsolutePos, VelocityLevel,
  DeltaDirection, Delta, UseVelocity, UseMicrotiming,
  FillInPlaceholder, FillInStart, FillInEnd,
  NoteDensity, MinPolyphony, MaxPolyphony, KeySignature, PitchRange, SilenceProportion,
  MinNoteDuration, MaxNoteDuration,
  BarDensity, BarMinPolyphony, BarMaxPolyphony, PitchClassSet, Nomml,
};
// clang-format on

// One value for each type of token.
template <class T>
struct PerToken {
  std::array<T, static_cast<size_t>(Token::Nomml) + 1> values{};

  T& operator[](Token type) { return values[static_cast<size_t>(type)]; }
  const T& operator[](Token type) const { return values[static_cast<size_t>(type)]; }
};

// The attribute controls that follow a track's instrument and each of its Bar tokens, in order.
struct Controls {
  std::vector<Token> track;
  std::vector<Token> bar;
};

class Vocabulary {
 public:
  // "yellow", "prism" or "expressive". Throws BadRequest for another name.
  static const Vocabulary& named(std::string_view name);

  uint32_t size() const { return size_; }
  uint32_t size_of(Token type) const { return sizes_[type]; }
  bool has(Token type) const { return sizes_[type] > 0; }

  // A value beyond the type's domain is clamped.
  TokenId id(Token type, uint32_t value = 0) const {
    return static_cast<TokenId>(first_ids_[type] + std::min(value, sizes_[type] - 1));
  }
  // The reverse of id(), for an id below size().
  std::pair<Token, uint32_t> meaning(TokenId id) const;

  // The window lengths that it allows, which are the first few of kWindowLengths.
  std::span<const uint32_t> window_lengths() const;
  // The place of `bars` among those. Throws BadRequest if it has none.
  uint32_t window_length_value(int64_t bars) const;

  const Controls& controls(bool is_drum) const { return is_drum ? drum_ : melodic_; }

 private:
  using Sizes = std::initializer_list<std::pair<Token, uint32_t>>;

  Vocabulary() = default;
  // A copy with more types of token, and more controls after its own.
  Vocabulary with(Sizes sizes, const Controls& melodic, const Controls& drum) const;

  PerToken<uint32_t> sizes_;
  PerToken<uint32_t> first_ids_;
  uint32_t size_ = 0;
  Controls melodic_;
  Controls drum_;
};

// Similar General MIDI programs share one Instrument value.
uint8_t instrument_value(uint8_t program);
uint8_t lowest_program(uint32_t instrument_value);

inline uint32_t velocity_level(uint32_t velocity, uint32_t levels) {
  return velocity == 127 ? levels - 1 : std::min(levels - 1, 1 + velocity * (levels - 1) / 128);
}

// A velocity from the middle of those that have this level.
inline uint32_t typical_velocity(uint32_t level, uint32_t levels) {
  if (levels == 128 || level == 0) return std::max(level, 1u);
  return (level * 128 - 64) / (levels - 1);
}

}  // namespace midi
