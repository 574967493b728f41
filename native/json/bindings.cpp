// The module seqassets._json. Parsing runs without the GIL, and Python takes the buffers over.
#include <pybind11/pybind11.h>

#include "line_parser.h"

namespace py = pybind11;

namespace seqassets::json {
namespace {

// A shape is a kind, a key, and the shapes of the children.
Column empty_column(const py::tuple& shape) {
  std::vector<Column> children;
  for (const py::handle child : shape[2]) children.push_back(empty_column(child.cast<py::tuple>()));
  const auto kind = shape[0].cast<Kind>();
  if (kind == Kind::list && children.size() != 1) {
    throw std::invalid_argument("a list has one kind of item");
  }
  return {kind, shape[1].cast<std::string>(), std::move(children)};
}

py::tuple taken(Column& column) {
  py::list children;
  for (Column& child : column.children) children.append(taken(child));
  return py::make_tuple(column.length, column.nulls, std::move(column.validity),
                        std::move(column.offsets), std::move(column.values), children);
}

py::object parse(const py::buffer& text, const py::tuple& shape) {
  const py::buffer_info bytes = text.request();
  const auto size = static_cast<std::size_t>(bytes.size * bytes.itemsize);
  Column root = empty_column(shape);
  bool is_parsed = false;
  {
    py::gil_scoped_release unlocked;
    is_parsed = parse_lines({static_cast<const char*>(bytes.ptr), size}, root);
  }
  return is_parsed ? py::object(taken(root)) : py::none();
}

}  // namespace
}  // namespace seqassets::json

PYBIND11_MODULE(_json, module) {
  using namespace seqassets::json;
  py::enum_<Kind>(module, "Kind")
      .value("NULL", Kind::null)
      .value("BOOLEAN", Kind::boolean)
      .value("INTEGER", Kind::integer)
      .value("REAL", Kind::real)
      .value("TEXT", Kind::text)
      .value("LIST", Kind::list)
      .value("OBJECT", Kind::object);
  py::class_<Bytes>(module, "Bytes", py::buffer_protocol()).def_buffer([](Bytes& bytes) {
    // Arrow takes a null pointer for a missing buffer, even where it would be empty.
    bytes.room(1);
    return py::buffer_info(bytes.data(), static_cast<py::ssize_t>(bytes.size()), true);
  });
  module.def("parse_lines", parse);
}
