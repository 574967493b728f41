#include "tokens/decoder.h"

#include <optional>
#include <string>

#include "piece/builder.h"
#include "piece/errors.h"

namespace midi {
namespace {

class Decoder {
 public:
  explicit Decoder(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {}

  void read(Token type, uint32_t value) {
    switch (type) {
      case Token::Track:
        tracks_.emplace_back().is_drum = value == 1;
        cell_.reset();
        break;
      case Token::Instrument:
        if (!tracks_.empty()) tracks_.back().instrument = lowest_program(value);
        break;
      case Token::Bar:
        if (!tracks_.empty()) start_bar();
        break;
      case Token::TimeSig:
        if (cell_ && !meters_[cell_->bar]) meters_[cell_->bar] = kMeters[value];
        break;
      case Token::FillInPlaceholder:
        if (cell_) placeholders_.push_back(*cell_);
        break;
      case Token::FillInStart:
        cell_.reset();
        if (filled_ < placeholders_.size()) enter(placeholders_[filled_++]);
        break;
      case Token::BarEnd:
      case Token::TrackEnd:
      case Token::FillInEnd:
        cell_.reset();
        break;
      case Token::TimeAbsolutePos:
        step_ = value;
        break;
      case Token::VelocityLevel:
        velocity_ = typical_velocity(value, vocabulary_.size_of(Token::VelocityLevel));
        break;
      case Token::DeltaDirection:  // the encoders here never write one
        is_early_ = true;
        break;
      case Token::Delta:
        delta_ = value;
        break;
      case Token::NoteOnset:
        if (cell_) add_note(value);
        break;
      case Token::NoteDuration:
        if (cell_ && previous_ == Token::NoteOnset) {
          tracks_[cell_->track].notes.back().duration = (value + 1) * kUnitsPerStep;
        }
        break;
      default:  // controls describe the notes, and add nothing to them
        break;
    }
    previous_ = type;
  }

  Piece finish() {
    PieceBuilder builder;
    for (const auto& stated : meters_) {
      const Meter meter = stated.value_or(Meter{});
      builder.add_bar(meter, meter.length(kStepsPerQuarter));
    }
    for (DecodedTrack& track : tracks_)
      builder.add_track(track.instrument, track.is_drum, track.notes);
    return std::move(builder).finish();
  }

 private:
  struct DecodedTrack {
    bool is_drum = false;
    uint8_t instrument = 0;
    size_t bars = 0;
    std::vector<PlacedNote> notes;
  };
  struct Cell {
    size_t track;
    size_t bar;
  };

  void start_bar() {
    enter({tracks_.size() - 1, tracks_.back().bars++});
    if (cell_->bar == meters_.size()) meters_.emplace_back();
  }

  void enter(Cell cell) {
    cell_ = cell;
    step_ = 0;
    delta_ = 0;
    is_early_ = false;
  }

  void add_note(uint32_t pitch) {
    constexpr int kResidualsPerTwelfth = kUnitsPerStep * kResidualsPerUnit / 12;
    const int residual = static_cast<int>(delta_) * (is_early_ ? -1 : 1) * kResidualsPerTwelfth;
    tracks_[cell_->track].notes.push_back({.onset = step_ * kUnitsPerStep,
                                           .duration = kUnitsPerStep,
                                           .bar = static_cast<uint16_t>(cell_->bar),
                                           .residual = static_cast<int16_t>(residual),
                                           .pitch = static_cast<uint8_t>(pitch),
                                           .velocity = static_cast<uint8_t>(velocity_)});
    delta_ = 0;
    is_early_ = false;
  }

  const Vocabulary& vocabulary_;
  std::vector<DecodedTrack> tracks_;
  std::vector<std::optional<Meter>> meters_;
  std::vector<Cell> placeholders_;
  size_t filled_ = 0;
  std::optional<Cell> cell_;  // where notes go now
  Token previous_ = Token::PieceStart;
  uint32_t step_ = 0;
  uint32_t delta_ = 0;
  bool is_early_ = false;
  uint32_t velocity_ = 100;
};

}  // namespace

Piece decode(std::span<const int64_t> ids, const Vocabulary& vocabulary) {
  Decoder decoder(vocabulary);
  bool has_begun = false;
  for (size_t place = 0; place < ids.size(); ++place) {
    const int64_t id = ids[place];
    if (id < 0 || id >= vocabulary.size()) {
      throw BadRequest("The id " + std::to_string(id) + " at position " + std::to_string(place) +
                       " is not among this encoder's " + std::to_string(vocabulary.size()) +
                       ". Decode input_ids, with the encoder that made them.");
    }
    const auto [type, value] = vocabulary.meaning(static_cast<TokenId>(id));
    if (type == Token::PieceStart && has_begun) break;  // padding, or the next window
    has_begun |= type != Token::PieceStart;
    decoder.read(type, value);
  }
  return decoder.finish();
}

}  // namespace midi
