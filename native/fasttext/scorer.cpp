#include "scorer.h"

#include <cmath>

namespace seqassets::fasttext {
namespace {

constexpr std::string_view kEndOfText = "</s>", kLabelPrefix = "__label__";
constexpr std::size_t kFewLabels = 8;
// fastText adds this to each probability, so that it has a logarithm.
constexpr double kFloor = 1e-5;
// Its one-vs-all scores come from a table of the sigmoid, with so many steps to each unit.
constexpr float kStepsPerUnit = 32, kSigmoidLimit = 8;
constexpr std::uint32_t kEmptyHash = 2166136261;

// FNV-1a, but for the byte's sign, which fastText extends.
std::uint32_t extend_hash(std::uint32_t hash, char byte) {
  return (hash ^ static_cast<std::uint32_t>(static_cast<std::int8_t>(byte))) * 16777619;
}

std::uint32_t hash_word(std::string_view word) {
  std::uint32_t hash = kEmptyHash;
  for (const char byte : word) hash = extend_hash(hash, byte);
  return hash;
}

bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

double sigmoid(double value) { return 1 / (1 + std::exp(-value)); }

template <typename T>
void add(const float* __restrict values, std::size_t count, T* __restrict sum) {
  for (std::size_t n = 0; n < count; ++n) sum[n] += values[n];
}

// Separate lanes let the compiler use vector instructions.
template <typename T>
T dot(const float* left, const T* right, std::size_t count) {
  T lanes[8] = {}, sum = 0;
  std::size_t at = 0;
  for (; at + 8 <= count; at += 8) {
    for (std::size_t n = 0; n < 8; ++n) lanes[n] += left[at + n] * right[at + n];
  }
  for (; at < count; ++at) sum += left[at] * right[at];
  for (const T lane : lanes) sum += lane;
  return sum;
}

}  // namespace

Scorer::Scorer(const Model& model, std::size_t cache_bytes, Spelling spelling)
    : model_(model),
      spelling_(std::move(spelling)),
      sums_logits_(model.label_count() <= kFewLabels && model.label_count() < model.width),
      sum_width_(sums_logits_ ? model.label_count() : model.width),
      cache_(sum_width_, cache_bytes),
      output_(model.label_count() * model.width),
      bucket_logits_(sums_logits_ ? (model.input.rows() - model.word_count) * sum_width_ : 0),
      vector_(model.width),
      partial_(sum_width_),
      mean_(sum_width_),
      logits_(model.label_count()) {
  const bool is_flat_sigmoid = model.loss != Loss::kHierarchical && model.loss != Loss::kSoftmax;
  if ((spelling_.lowers_ascii || spelling_.respell) && (model.word_ngrams > 1 || is_flat_sigmoid)) {
    throw std::invalid_argument("words cannot be respelled for this kind of model");
  }
  for (std::size_t row = 0; row < model.label_count(); ++row) {
    model.output.read_row(row, &output_[row * model.width]);
  }
  index_entries();
  if (model.is_pruned) index_kept_buckets();
  if (model.loss == Loss::kHierarchical) build_tree();
}

void Scorer::index_entries() {
  entry_slots_.resize(std::bit_ceil(2 * model_.entries.size()));
  std::uint32_t number = 0;
  for (const auto word : model_.entries) entry_slots_[entry_slot(word, hash_word(word))] = ++number;
}

void Scorer::index_kept_buckets() {
  bucket_slots_.resize(std::bit_ceil(3 * model_.kept_buckets.size() + 1));
  for (const auto& [bucket, place] : model_.kept_buckets) {
    bucket_slots_[bucket_slot(bucket)] = {bucket, place + 1};
  }
}

// Huffman's tree of the labels, which the file lists from the most frequent down.
void Scorer::build_tree() {
  std::vector<std::uint64_t> weights = model_.label_frequencies;
  std::size_t leaves = weights.size(), inner = leaves;
  tree_.resize(2 * leaves - 1);
  for (std::size_t node = leaves; node < tree_.size(); ++node) {
    std::uint64_t weight = 0;
    for (std::size_t& child : tree_[node].children) {
      const bool is_leaf = leaves && (inner == node || weights[leaves - 1] < weights[inner]);
      child = is_leaf ? --leaves : inner++;
      tree_[child].parent = node;
      weight += weights[child];
    }
    weights.push_back(weight);
  }
}

std::size_t Scorer::entry_slot(std::string_view word, std::uint32_t hash) const {
  for (std::size_t slot = text::mix(hash);; ++slot) {
    slot &= entry_slots_.size() - 1;
    if (!entry_slots_[slot] || model_.entries[entry_slots_[slot] - 1] == word) return slot;
  }
}

std::size_t Scorer::bucket_slot(std::uint32_t bucket) const {
  for (std::size_t slot = bucket * text::kGoldenRatio >> 32;; ++slot) {
    slot &= bucket_slots_.size() - 1;
    if (!bucket_slots_[slot].second || bucket_slots_[slot].first == bucket) return slot;
  }
}

void Scorer::list_bucket(std::uint32_t bucket) {
  const std::size_t place =
      model_.is_pruned ? bucket_slots_[bucket_slot(bucket)].second : bucket + 1;
  if (place) rows_.push_back(model_.word_count + place - 1);
}

void Scorer::list_word(std::string_view word, WordSum& facts) {
  facts.hash = hash_word(word);
  facts.ends_text = word == kEndOfText;
  const std::size_t entry = entry_slots_[entry_slot(word, facts.hash)];
  facts.is_word = entry ? entry <= model_.word_count : !word.starts_with(kLabelPrefix);
  if (entry && facts.is_word) rows_.push_back(entry - 1);
  if (!facts.is_word || facts.ends_text || !model_.max_chars) return;
  marked_.clear();
  marked_.append(1, '<').append(word).append(1, '>');
  const std::string_view marked = marked_;
  for (std::size_t start = 0; start < marked.size(); ++start) {
    if (is_continuation(marked[start])) continue;
    std::uint32_t hash = kEmptyHash;
    for (std::size_t at = start, chars = 1; at < marked.size() && chars <= model_.max_chars;
         ++chars) {
      do hash = extend_hash(hash, marked[at++]);
      while (at < marked.size() && is_continuation(marked[at]));
      const bool is_only_a_mark = chars == 1 && (start == 0 || at == marked.size());
      if (chars >= model_.min_chars && !is_only_a_mark) list_bucket(hash % model_.buckets);
    }
  }
}

void Scorer::list_word_ngrams() {
  const auto widened = [&](std::size_t word) {
    return static_cast<std::uint64_t>(static_cast<std::int32_t>(hashes_[word]));
  };
  for (std::size_t first = 0; first < hashes_.size(); ++first) {
    std::uint64_t hash = widened(first);
    const std::size_t stop = std::min(hashes_.size(), first + model_.word_ngrams);
    for (std::size_t last = first + 1; last < stop; ++last) {
      hash = hash * 116049371 + widened(last);
      list_bucket(static_cast<std::uint32_t>(hash % model_.buckets));
    }
  }
}

void Scorer::project(std::size_t row, float* logits) {
  model_.input.read_row(row, vector_.data());
  for (std::size_t label = 0; label < sum_width_; ++label) {
    logits[label] = dot(&output_[label * model_.width], vector_.data(), model_.width);
  }
}

// Adds the vectors that `rows_` lists. They lie far apart, so each is asked for ahead of its use.
void Scorer::add_rows(float* sum) {
  constexpr std::size_t kAhead = 8;
  const auto each_with_prefetch = [&](const std::vector<std::size_t>& rows, const auto& use) {
    for (std::size_t n = 0; n < rows.size() + kAhead; ++n) {
      if (n < rows.size()) model_.input.prefetch_row(rows[n]);
      if (n >= kAhead) use(rows[n - kAhead]);
    }
  };
  if (!sums_logits_) {
    return each_with_prefetch(rows_, [&](std::size_t row) {
      model_.input.read_row(row, vector_.data());
      add(vector_.data(), sum_width_, sum);
    });
  }
  const auto kept = [&](std::size_t row) {
    return &bucket_logits_[(row - model_.word_count) * sum_width_];
  };
  for (const std::size_t row : rows_) {
    if (row >= model_.word_count) __builtin_prefetch(kept(row));
  }
  new_rows_.resize(rows_.size());
  std::size_t new_count = 0;
  for (const std::size_t row : rows_) {
    new_rows_[new_count] = row;
    new_count += row >= model_.word_count && *kept(row) == 0;
  }
  new_rows_.resize(new_count);
  each_with_prefetch(new_rows_, [&](std::size_t row) { project(row, kept(row)); });
  for (const std::size_t row : rows_) {
    float own[kFewLabels];
    if (row < model_.word_count) project(row, own);
    add(row < model_.word_count ? own : kept(row), sum_width_, sum);
  }
}

void Scorer::sum_word(std::string_view word, WordSum& sum) {
  std::string spelled(word);
  if (spelling_.respell && std::ranges::any_of(word, [](char byte) { return byte & 0x80; })) {
    spelled = spelling_.respell(word);
  } else if (spelling_.lowers_ascii) {
    for (char& byte : spelled) byte = byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte;
  }
  rows_.clear();
  for_each_word(spelled, [&](std::size_t start, std::size_t length) {
    list_word(std::string_view(spelled).substr(start, length), sum);
    return !sum.ends_text;
  });
  sum.vectors = rows_.size();
  add_rows(sum.values());
}

// Fills `mean_`, unless the text has no vector.
bool Scorer::average(std::string_view text) {
  std::ranges::fill(mean_, 0);
  hashes_.clear();
  std::size_t vectors = 0;
  bool has_ended = false;
  const bool has_ngrams = model_.word_ngrams > 1;
  const auto fill = [this](std::string_view word, WordSum& sum) { sum_word(word, sum); };
  const auto add_word = [&](WordSum& sum) {
    add(sum.values(), sum_width_, mean_.data());
    vectors += sum.vectors;
    if (has_ngrams && sum.is_word) hashes_.push_back(sum.hash);
    has_ended = sum.ends_text;
    return !has_ended;
  };
  cache_.for_each_sum(text, fill, add_word);
  if (!has_ended) cache_.for_each_sum(kEndOfText, fill, add_word);
  rows_.clear();
  list_word_ngrams();
  std::ranges::fill(partial_, 0.0f);
  add_rows(partial_.data());
  add(partial_.data(), sum_width_, mean_.data());
  vectors += rows_.size();
  if (!vectors) return false;
  for (double& value : mean_) value /= static_cast<double>(vectors);
  return true;
}

double Scorer::logit(std::size_t output_row) const {
  const double value = sums_logits_
                           ? mean_[output_row]
                           : dot(&output_[output_row * model_.width], mean_.data(), model_.width);
  if (!std::isfinite(value)) throw BadModel("is damaged: it has weights that are not numbers");
  return value;
}

// Rounds as fastText does, by adding one vector after another. It is as slow as fastText, too.
float Scorer::logit_in_library_order(std::string_view text, std::size_t label) {
  rows_.clear();
  WordSum facts{};
  for_each_word(text, [&](std::size_t start, std::size_t length) {
    list_word(text.substr(start, length), facts);
    return !facts.ends_text;
  });
  if (!facts.ends_text) list_word(kEndOfText, facts);
  list_word_ngrams();
  std::vector<float> sum(model_.width);
  for (const std::size_t row : rows_) {
    model_.input.read_row(row, vector_.data());
    add(vector_.data(), sum.size(), sum.data());
  }
  const auto share = static_cast<float>(1.0 / static_cast<double>(rows_.size()));
  float value = 0;
  for (std::size_t n = 0; n < sum.size(); ++n) {
    value += output_[label * sum.size() + n] * (sum[n] * share);
  }
  return value;
}

// A label's score is the product of the chances of each turn on the way from the root.
Prediction Scorer::hierarchical(std::optional<std::size_t> label) {
  const std::size_t labels = model_.label_count(), root = tree_.size() - 1;
  if (label) {
    double score = 1;
    for (std::size_t node = *label; node != root; node = tree_[node].parent) {
      const std::size_t parent = tree_[node].parent;
      const double right = sigmoid(logit(parent - labels));
      score *= (tree_[parent].children[1] == node ? right : 1 - right) + kFloor;
    }
    return {*label, score};
  }
  Prediction best{0, 0};
  std::vector<Prediction> waiting{{root, 1}};
  while (!waiting.empty()) {
    const auto [node, score] = waiting.back();
    waiting.pop_back();
    if (score < best.score) continue;
    if (node < labels) {
      best = {node, score};
      continue;
    }
    const double right = sigmoid(logit(node - labels));
    // The likelier turn is tried first, so that most others need not be.
    for (const bool turn : {right < 0.5, right >= 0.5}) {
      const double chance = (turn ? right : 1 - right) + kFloor;
      waiting.push_back({tree_[node].children[turn], score * chance});
    }
  }
  return best;
}

Prediction Scorer::flat(std::string_view text, std::optional<std::size_t> label) {
  for (std::size_t row = 0; row < logits_.size(); ++row) logits_[row] = logit(row);
  const auto highest = std::ranges::max_element(logits_);
  const std::size_t chosen = label.value_or(static_cast<std::size_t>(highest - logits_.begin()));
  if (model_.loss == Loss::kSoftmax) {
    double total = 0;
    for (const double value : logits_) total += std::exp(value - *highest);
    return {chosen, std::exp(logits_[chosen] - *highest) / total + kFloor};
  }
  // Neighbouring steps differ by up to 0.008, and close to their edge the rounding decides.
  auto value = static_cast<float>(std::clamp<double>(logits_[chosen], -9.01, 9.01));
  if (std::abs(std::remainder(value * kStepsPerUnit, 1.0f)) < 0.02f) {
    value = logit_in_library_order(text, chosen);
  }
  if (!(std::abs(value) <= kSigmoidLimit)) return {chosen, (value > 0) + kFloor};
  const float step = std::floor((value + kSigmoidLimit) * kStepsPerUnit);
  return {chosen, sigmoid(step / kStepsPerUnit - kSigmoidLimit) + kFloor};
}

std::optional<Prediction> Scorer::predict(std::string_view text, std::optional<std::size_t> label) {
  if (label >= model_.label_count()) throw std::out_of_range("there is no such label");
  if (!average(text)) return std::nullopt;
  return model_.loss == Loss::kHierarchical ? hierarchical(label) : flat(text, label);
}

}  // namespace seqassets::fasttext
