// The Python face of the kernels. Every size is checked here, and nowhere below.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <stdexcept>
#include <tuple>

#include "layer.h"

namespace py = pybind11;
using namespace seqassets::encoder;

namespace {

using Floats = py::array_t<float, py::array::c_style>;
using Product = std::tuple<Floats, Floats>;
using Normalizing = std::tuple<Floats, Floats, float>;

void require(bool holds, const char* rule) {
  if (!holds) throw std::invalid_argument(rule);
}

bool has_shape(const Floats& array, std::vector<std::size_t> shape) {
  return std::vector<std::size_t>(array.shape(), array.shape() + array.ndim()) == shape;
}

Weights weights_of(const Product& product, std::size_t outputs, std::size_t inputs) {
  const auto& [weight, bias] = product;
  require(has_shape(weight, {outputs, inputs}) && has_shape(bias, {outputs}),
          "a weight's shape is wrong");
  return {weight.data(), inputs, outputs, inputs, bias.data()};
}

Norm norm_of(const Normalizing& norm, std::size_t width) {
  const auto& [scale, shift, epsilon] = norm;
  require(has_shape(scale, {width}) && has_shape(shift, {width}), "a norm's shape is wrong");
  return {{scale.data(), scale.data() + width}, {shift.data(), shift.data() + width}, epsilon};
}

Layer make_layer(std::size_t heads, bool bfloat16, bool relu, bool norm_first,
                 const Product& query_key_value, const Product& attention_out,
                 const Normalizing& attention_norm, const Product& expand, const Product& contract,
                 const Normalizing& output_norm) {
  const auto width = static_cast<std::size_t>(std::get<1>(attention_out).size());
  const auto inner = static_cast<std::size_t>(std::get<1>(expand).size());
  require(width && inner && heads && width % 16 == 0 && width % heads == 0,
          "the width must be a multiple of 16 and of the number of heads");
  const Shape shape{width, heads, bfloat16 ? Precision::kBfloat16 : Precision::kFloat32,
                    relu ? Activation::kRelu : Activation::kGelu, norm_first};
  const Weights blocks[] = {weights_of(query_key_value, 3 * width, width),
                            weights_of(attention_out, width, width),
                            weights_of(expand, inner, width), weights_of(contract, width, inner)};
  const Norm norms[] = {norm_of(attention_norm, width), norm_of(output_norm, width)};
  const py::gil_scoped_release released;
  return {shape, blocks[0], blocks[1], norms[0], blocks[2], blocks[3], norms[1]};
}

void encode_in_place(const std::optional<Normalizing>& input_norm,
                     const std::vector<const Layer*>& layers,
                     const std::optional<Normalizing>& final_norm,
                     const std::optional<Floats>& rotations, Floats hidden,
                     const std::vector<std::size_t>& lengths) {
  require(!layers.empty() && layers[0] && !lengths.empty(), "there must be layers and rows");
  const Shape& shape = layers[0]->shape();
  for (const Layer* layer : layers) {
    require(layer && layer->shape() == shape, "the layers differ in shape");
  }
  std::size_t tokens = 0;
  for (const std::size_t length : lengths) {
    require(length && length <= static_cast<std::size_t>(hidden.size()), "a length is wrong");
    tokens += length;
  }
  require(has_shape(hidden, {tokens, shape.width}), "the lengths do not add up to the tokens");
  require(input_norm || shape.norm_first, "these layers need a norm of their input");
  Model model{std::nullopt, layers, std::nullopt, nullptr};
  if (input_norm) model.input_norm = norm_of(*input_norm, shape.width);
  if (final_norm) model.final_norm = norm_of(*final_norm, shape.width);
  if (rotations) {
    const std::size_t size = shape.width / shape.heads;
    const std::size_t positions = static_cast<std::size_t>(rotations->size()) / size;
    require(size % 2 == 0 && has_shape(*rotations, {positions, size}) &&
                std::ranges::max(lengths) <= positions,
            "the rotations do not cover the heads and the rows");
    model.rotations = rotations->data();
  }
  float* states = hidden.mutable_data();
  const py::gil_scoped_release released;
  encode(model, states, lengths);
}

}  // namespace

// There is one such module for each instruction set, and a process may load several.
PYBIND11_MODULE(MODULE_NAME, module) {
  py::class_<Layer>(module, "Layer", py::module_local()).def(py::init(&make_layer));
  module.def("encode", &encode_in_place, py::arg("input_norm"), py::arg("layers"),
             py::arg("final_norm"), py::arg("rotations"), py::arg("hidden").noconvert(),
             py::arg("lengths"));
}
