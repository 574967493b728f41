// Attention among the tokens of one row, with memory that is linear in the row's length.
#pragma once

#include "buffer.h"

namespace seqassets::encoder {

class Attention {
 public:
  Attention(std::size_t width, std::size_t heads) : width_(width), head_size_(width / heads) {}

  // The scratch memory that `run` needs for rows of up to this many tokens.
  std::size_t words_needed(std::size_t length) const;

  // Apply rotary positions to the queries and keys, in place. For each position, `rotations` has
  // the cosines of half a head's features, and then their sines.
  void rotate(Rows joint, std::size_t length, const float* rotations) const;

  // `joint` has each token's query, key and value side by side. The context is written in
  // `precision`, ready for the next product.
  void run(Rows joint, std::size_t length, Rows context, Precision precision, float* scratch) const;

 private:
  std::size_t width_, head_size_;
};

}  // namespace seqassets::encoder
