#include "fuzz/exercise.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "files/bars.h"
#include "files/smf_writer.h"
#include "piece/builder.h"
#include "sampling/batch.h"
#include "tokens/decoder.h"
#include "tokens/encoder.h"

namespace midi::fuzz {
namespace {

constexpr std::array<const char*, 3> kEncoders = {"yellow", "prism", "expressive"};

void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "Broken promise: %s\n", promise);
  std::abort();
}

Quantize draw_quantize(Random& random) {
  return random.below(2) ? Quantize::Floor : Quantize::Nearest;
}

void encode_and_decode(const Piece& piece, const Vocabulary& vocabulary, Random& random) {
  const auto pick = [&](size_t count) { return static_cast<int64_t>(random.below(count)); };
  const auto lengths = vocabulary.window_lengths();
  const uint32_t bars = lengths[random.below(lengths.size())];
  Selection selection{pick(piece.bar_count() - std::min<size_t>(piece.bar_count(), bars)),
                      bars,
                      {pick(piece.track_count()), pick(piece.track_count())},
                      {{pick(2), pick(bars)}}};
  std::vector<TokenId> ids;
  try {
    ids = encode(view_of(piece), selection, vocabulary, draw_quantize(random));
  } catch (const BadRequest&) {
    return;  // no track, or a meter without a token
  }
  std::vector<int64_t> wide(ids.begin(), ids.end());
  const auto is_note = [&](TokenId id) { return vocabulary.meaning(id).first == Token::NoteOnset; };
  const auto notes = static_cast<size_t>(std::count_if(ids.begin(), ids.end(), is_note));
  require(decode(wide, vocabulary).note_count() == notes, "decoding keeps every note");

  // A model makes mistakes.
  for (int slip = 0; slip < 8; ++slip) wide[random.below(wide.size())] = pick(vocabulary.size());
  write_midi(decode(wide, vocabulary));
}

}  // namespace

void exercise(const Piece& piece) {
  const uint64_t seed = notes_hash(piece);
  Random random(seed, 0, 0);
  for (const char* name : kEncoders) encode_and_decode(piece, Vocabulary::named(name), random);

  PieceBatch pieces;
  append(pieces, piece);
  sample(pieces, seed);  // a parser's own piece is never Damaged

  const std::string file = write_midi(piece);
  Warnings warnings;
  try {
    const Piece again =
        read_midi({reinterpret_cast<const uint8_t*>(file.data()), file.size()}, warnings);
    require(again.note_count() == piece.note_count() || warnings.contains(kNotesPastBar),
            "a written file keeps every note");
  } catch (const Unreadable& error) {
    // A long note can ring on past the limit on bars.
    require(std::string_view(error.what()).starts_with("too many"), "a written file is MIDI");
  }
}

void sample(const PieceBatch& pieces, uint64_t seed) {
  Chunk chunk;
  for_each_column(
      [](const char*, auto& to, const auto& from) {
        to = {from.offsets, from.values};
      },
      chunk, pieces);
  Corpus corpus;
  corpus.add(chunk);

  Random random(seed, 0, 1);
  const SamplerSettings settings{.encoder = kEncoders[random.below(kEncoders.size())],
                                 .quantize = draw_quantize(random),
                                 .num_bars = {4, 8},
                                 .min_tracks = 1,
                                 .max_length = static_cast<uint32_t>(400 + random.below(1600)),
                                 .fill_rows = random.below(4) == 0,
                                 .seed = seed};
  try {
    const std::array<uint64_t, 3> numbers = {0, 1, 2};
    const Batch batch(Sampler(corpus, settings), 0, numbers, 1);
    require(batch.width() <= settings.max_length, "no row is over-long");
    std::vector<int64_t> ids(numbers.size() * batch.width()), mask(ids), labels(ids);
    batch.pad({ids.data(), mask.data(), labels.data()}, -100);
    require(*std::max_element(ids.begin(), ids.end()) < Vocabulary::named(settings.encoder).size(),
            "every id is in the vocabulary");
  } catch (const BadRequest&) {
    // No window suits these settings.
  }
}

}  // namespace midi::fuzz
