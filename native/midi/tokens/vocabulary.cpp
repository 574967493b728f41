#include "tokens/vocabulary.h"

#include <string>

#include "piece/errors.h"
#include "piece/piece.h"

namespace midi {
namespace {

constexpr auto kInstrumentValues = [] {
  constexpr std::pair<size_t, size_t> kMerged[] = {{0, 2},   {4, 5},   {16, 18}, {19, 20},
                                                   {33, 34}, {36, 37}, {38, 39}, {48, 49},
                                                   {50, 51}, {62, 63}, {88, 95}};
  std::array<uint8_t, 128> values{};
  for (size_t program = 1; program < values.size(); ++program) {
    bool joins_previous = false;
    for (const auto& [low, high] : kMerged) joins_previous |= low < program && program <= high;
    values[program] = static_cast<uint8_t>(values[program - 1] + !joins_previous);
  }
  return values;
}();

}  // namespace

Vocabulary Vocabulary::with(Sizes sizes, const Controls& melodic, const Controls& drum) const {
  Vocabulary wider = *this;
  for (const auto& [type, size] : sizes) wider.sizes_[type] = size;
  wider.size_ = 0;
  for (size_t type = 0; type < sizes_.values.size(); ++type) {
    wider.first_ids_.values[type] = wider.size_;
    wider.size_ += wider.sizes_.values[type];
  }
  const auto extend = [](Controls& controls, const Controls& more) {
    for (const Token type : more.track) controls.track.push_back(type);
    for (const Token type : more.bar) controls.bar.push_back(type);
  };
  extend(wider.melodic_, melodic);
  extend(wider.drum_, drum);
  return wider;
}

const Vocabulary& Vocabulary::named(std::string_view name) {
  using enum Token;
  // clang-format off
  static const Vocabulary common = Vocabulary().with(
      {{PieceStart, 2}, {Track, 2}, {TrackEnd, 1}, {Bar, 1}, {BarEnd, 1}, {TimeSig, 36},
       {Instrument, 109}, {NoteOnset, 128}, {NoteDuration, 96}, {TimeAbsolutePos, 192},
       {VelocityLevel, 32}, {FillInPlaceholder, 1}, {FillInStart, 1}, {FillInEnd, 1},
       {MinNoteDuration, 6}, {MaxNoteDuration, 6}},
      {}, {});
  static const Vocabulary yellow = common.with(
      {{NumBars, 2}, {NoteDensity, 10}, {MinPolyphony, 10}, {MaxPolyphony, 10}},
      {.track = {MinPolyphony, MaxPolyphony, MinNoteDuration, MaxNoteDuration}, .bar = {}},
      {.track = {NoteDensity}, .bar = {}});
  static const Vocabulary prism = common.with(
      {{Genre, 18}, {NumBars, 4}, {KeySignature, 25}, {PitchRange, 128}, {SilenceProportion, 10},
       {BarDensity, 10}, {BarMinPolyphony, 10}, {BarMaxPolyphony, 10}, {PitchClassSet, 13}},
      {.track = {MinNoteDuration, MaxNoteDuration, PitchRange, KeySignature, SilenceProportion},
       .bar = {BarMinPolyphony, BarMaxPolyphony}},
      {.track = {SilenceProportion}, .bar = {BarDensity}});
  static const Vocabulary expressive = prism.with(
      {{VelocityLevel, 128}, {DeltaDirection, 2}, {Delta, 6}, {UseVelocity, 2},
       {UseMicrotiming, 2}, {Nomml, 13}},
      {.track = {Nomml}, .bar = {}},
      {.track = {Nomml}, .bar = {}});
  // clang-format on
  if (name == "yellow") return yellow;
  if (name == "prism") return prism;
  if (name == "expressive") return expressive;
  throw BadRequest("There is no such encoder. Choose from: yellow, prism, expressive.");
}

std::pair<Token, uint32_t> Vocabulary::meaning(TokenId id) const {
  const auto& firsts = first_ids_.values;
  const auto type =
      static_cast<Token>(std::upper_bound(firsts.begin(), firsts.end(), id) - firsts.begin() - 1);
  return {type, id - first_ids_[type]};
}

std::span<const uint32_t> Vocabulary::window_lengths() const {
  return std::span(kWindowLengths).first(sizes_[Token::NumBars]);
}

uint32_t Vocabulary::window_length_value(int64_t bars) const {
  for (uint32_t value = 0; value < sizes_[Token::NumBars]; ++value) {
    if (kWindowLengths[value] == bars) return value;
  }
  std::string allowed;
  for (const uint32_t length : window_lengths()) {
    allowed.append(allowed.empty() ? "" : ", ").append(std::to_string(length));
  }
  throw BadRequest("This encoder has no token for num_bars=" + std::to_string(bars) +
                   ". Choose from: " + allowed + ".");
}

uint8_t instrument_value(uint8_t program) { return kInstrumentValues.at(program); }

uint8_t lowest_program(uint32_t value) {
  const auto found = std::lower_bound(kInstrumentValues.begin(), kInstrumentValues.end(), value);
  return static_cast<uint8_t>(found - kInstrumentValues.begin());
}

}  // namespace midi
