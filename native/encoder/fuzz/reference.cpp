#include "reference.h"

#include <algorithm>
#include <cmath>

namespace seqassets::encoder::reference {
namespace {

double dot(const float* left, const float* right, std::size_t count) {
  double total = 0;
  for (std::size_t k = 0; k < count; ++k) total += double{left[k]} * right[k];
  return total;
}

}  // namespace

Matrix::Matrix(std::size_t row_count, std::size_t column_count)
    : rows(row_count), columns(column_count), values(rows * columns) {}

Matrix resized(const Matrix& matrix, std::size_t rows, std::size_t columns) {
  Matrix result(rows, columns);
  for (std::size_t row = 0; row < std::min(rows, matrix.rows); ++row) {
    for (std::size_t k = 0; k < std::min(columns, matrix.columns); ++k) {
      result.at(row, k) = matrix.at(row, k);
    }
  }
  return result;
}

Matrix linear(const Matrix& input, const Weights& weights) {
  Matrix result(input.rows, weights.outputs);
  for (std::size_t row = 0; row < input.rows; ++row) {
    for (std::size_t n = 0; n < weights.outputs; ++n) {
      const double total = dot(&input.values[row * input.columns],
                               weights.first + n * weights.stride, weights.inputs);
      result.at(row, n) = static_cast<float>(total + (weights.bias ? weights.bias[n] : 0));
    }
  }
  return result;
}

Matrix sum(Matrix left, const Matrix& right) {
  for (std::size_t n = 0; n < left.values.size(); ++n) left.values[n] += right.values[n];
  return left;
}

Matrix activated(Matrix input, Activation activation) {
  for (float& x : input.values) {
    x = activation == Activation::kRelu ? std::max(x, 0.0f)
                                        : x * (1 + std::erf(x / std::sqrt(2.0f))) / 2;
  }
  return input;
}

Matrix rotated(Matrix joint, const Matrix& rotations, std::span<const std::size_t> lengths) {
  const std::size_t size = rotations.columns, half = size / 2;
  std::size_t token = 0;
  for (const std::size_t length : lengths) {
    for (std::size_t position = 0; position < length; ++position, ++token) {
      for (std::size_t head = 0; head < joint.columns / 3 * 2; head += size) {
        for (std::size_t k = 0; k < half; ++k) {
          const float cosine = rotations.at(position, k), sine = rotations.at(position, half + k);
          const float x = joint.at(token, head + k), y = joint.at(token, head + half + k);
          joint.at(token, head + k) = x * cosine - y * sine;
          joint.at(token, head + half + k) = y * cosine + x * sine;
        }
      }
    }
  }
  return joint;
}

Matrix normalized(Matrix input, const Norm& norm) {
  const auto width = static_cast<double>(input.columns);
  for (std::size_t row = 0; row < input.rows; ++row) {
    const std::span values(&input.at(row, 0), input.columns);
    double mean = 0, variance = 0;
    for (const float x : values) mean += x / width;
    for (const float x : values) variance += (x - mean) * (x - mean) / width;
    for (std::size_t k = 0; k < values.size(); ++k) {
      const double unit = (values[k] - mean) / std::sqrt(variance + norm.epsilon);
      values[k] = static_cast<float>(unit * norm.scale[k] + norm.shift[k]);
    }
  }
  return input;
}

Matrix attention(const Matrix& joint, std::size_t heads, std::span<const std::size_t> lengths) {
  const std::size_t width = joint.columns / 3, size = width / heads;
  Matrix context(joint.rows, width);
  std::size_t first = 0;
  for (const std::size_t length : lengths) {
    for (std::size_t token = first; token < first + length; ++token) {
      for (std::size_t head = 0; head < width; head += size) {
        const float* query = &joint.values[token * joint.columns + head];
        std::vector<double> sums(size);
        double total = 0;
        for (std::size_t other = first; other < first + length; ++other) {
          const float* key = &joint.values[other * joint.columns + width + head];
          const float* value = key + width;
          const double weight = std::exp(dot(query, key, size) / std::sqrt(size));
          total += weight;
          for (std::size_t k = 0; k < size; ++k) sums[k] += weight * value[k];
        }
        for (std::size_t k = 0; k < size; ++k) {
          context.at(token, head + k) = static_cast<float>(sums[k] / total);
        }
      }
    }
    first += length;
  }
  return context;
}

}  // namespace seqassets::encoder::reference
