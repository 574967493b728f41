// seqassets.midi._core. Its stub, _core.pyi, documents it.
#include "python/bindings.h"

PYBIND11_MODULE(_core, module) {
  namespace py = pybind11;
  const py::module_ errors = py::module_::import("seqassets.errors");
  py::register_local_exception<midi::Unreadable>(module, "Unreadable",
                                                 errors.attr("SeqassetsError"));
  py::register_local_exception<midi::Damaged>(module, "Damaged", errors.attr("SeqassetsError"));
  py::register_local_exception<midi::BadRequest>(module, "BadRequest", errors.attr("UsageError"));

  midi::python::bind_pieces(module);
  midi::python::bind_tokens(module);
  midi::python::bind_sampling(module);
}
