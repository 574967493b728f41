// The scores that fastText gives to texts.
//
// A text's vector is the mean of a vector for each word, each character n-gram of a word, and each
// word n-gram. A word's share never changes, so it is summed once and kept. A kept sum has the
// same bits as a new one, so no score depends on the texts that came before.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "model.h"
#include "words.h"

namespace seqassets::fasttext {

// How to change each word before the model sees it. It is for models with a softmax, plain or
// hierarchical, and without word n-grams.
struct Spelling {
  bool lowers_ascii = false;
  // It is given the words that are not ASCII, and may make several words of one, or none.
  std::function<std::string(std::string_view)> respell;
};

struct Prediction {
  std::size_t label;
  double score;
};

class Scorer {
 public:
  Scorer(const Model& model, std::size_t cache_bytes, Spelling spelling = {});

  // The score of the label, or else of the best one. A line break counts as a space. There is
  // none if the model has no vector for the text.
  std::optional<Prediction> predict(std::string_view text, std::optional<std::size_t> label);

 private:
  struct Node {
    std::size_t parent = 0, children[2] = {};
  };

  void index_entries();
  void index_kept_buckets();
  void build_tree();

  std::size_t entry_slot(std::string_view word, std::uint32_t hash) const;
  std::size_t bucket_slot(std::uint32_t bucket) const;

  // These append to `rows_` the numbers of the input vectors.
  void list_bucket(std::uint32_t bucket);
  void list_word(std::string_view word, WordSum& facts);
  void list_word_ngrams();

  void add_rows(float* sum);
  void sum_word(std::string_view word, WordSum& sum);
  bool average(std::string_view text);

  void project(std::size_t row, float* logits);
  double logit(std::size_t output_row) const;
  float logit_in_library_order(std::string_view text, std::size_t label);
  Prediction hierarchical(std::optional<std::size_t> label);
  Prediction flat(std::string_view text, std::optional<std::size_t> label);

  const Model& model_;
  Spelling spelling_;
  // With few labels, vectors are multiplied by the output matrix before they are summed. The sums
  // are then the logits, and far shorter.
  bool sums_logits_;
  std::size_t sum_width_;
  WordCache cache_;
  std::vector<float> output_;
  Table<float> bucket_logits_;  // A bucket's are all 0 until it is first used.

  // Open hash tables. Each holds one more than an entry's number or a bucket's place, or 0.
  Table<std::uint32_t> entry_slots_;
  Table<std::pair<std::uint32_t, std::uint32_t>> bucket_slots_;
  std::vector<Node> tree_;  // The labels, and then the inner nodes, with the root last.

  // Room that every text uses again.
  std::vector<std::size_t> rows_, new_rows_;
  std::vector<std::uint32_t> hashes_;
  std::vector<float> vector_, partial_;
  std::vector<double> mean_, logits_;
  std::string marked_;
};

}  // namespace seqassets::fasttext
