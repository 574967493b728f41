// Random weights and activations.
#pragma once

#include <cmath>

#include "reference.h"
#include "seeded.h"

namespace seqassets::encoder {

// The values lie between -limit and limit.
inline reference::Matrix random_matrix(std::size_t rows, std::size_t columns, float limit = 1) {
  reference::Matrix matrix(rows, columns);
  for (float& x : matrix.values)
    x = limit * (static_cast<float>(fuzz::between(0, 2000)) / 1000 - 1);
  return matrix;
}

inline Norm random_norm(std::size_t width) {
  return {random_matrix(1, width).values, random_matrix(1, width).values, 1e-5f};
}

// Results keep about the size of the inputs, so one tolerance suits every shape.
struct RandomWeights {
  RandomWeights(std::size_t outputs, std::size_t inputs)
      : matrix(random_matrix(outputs, inputs, 1 / std::sqrt(static_cast<float>(inputs)))),
        bias(random_matrix(1, outputs)) {}

  operator Weights() const {
    return {matrix.values.data(), matrix.columns, matrix.rows, matrix.columns, bias.values.data()};
  }

  reference::Matrix matrix, bias;
};

}  // namespace seqassets::encoder
