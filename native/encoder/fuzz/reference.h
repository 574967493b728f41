// The encoder's arithmetic, one number at a time.
#pragma once

#include <span>
#include <vector>

#include "../layer.h"

namespace seqassets::encoder::reference {

// Its heap block has no room to spare, so the sanitizer sees an access just outside it.
struct Matrix {
  Matrix(std::size_t row_count, std::size_t column_count);

  float& at(std::size_t row, std::size_t column) { return values[row * columns + column]; }
  float at(std::size_t row, std::size_t column) const { return values[row * columns + column]; }
  Rows view() { return {values.data(), columns}; }

  std::size_t rows, columns;
  std::vector<float> values;
};

// A copy that is cut to this size, or padded to it with zeros.
Matrix resized(const Matrix& matrix, std::size_t rows, std::size_t columns);

Matrix linear(const Matrix& input, const Weights& weights);
Matrix sum(Matrix left, const Matrix& right);
Matrix activated(Matrix input, Activation activation);
// `rotations` has a row for each position.
Matrix rotated(Matrix joint, const Matrix& rotations, std::span<const std::size_t> lengths);
Matrix normalized(Matrix input, const Norm& norm);
Matrix attention(const Matrix& joint, std::size_t heads, std::span<const std::size_t> lengths);

}  // namespace seqassets::encoder::reference
