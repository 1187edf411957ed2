// Turns Python keyword arguments into a Call, reading tensors through their Python attributes.
#pragma once

#include <pybind11/pybind11.h>

#include <utility>

#include "call.h"

namespace vrk {

namespace py = pybind11;

class CallReader {
 public:
  // `device_flag` is the tensor attribute that must be true: "is_cpu" or "is_cuda".
  explicit CallReader(const char* device_flag) : device_flag_(interned(device_flag)) {
    const py::module_ torch = py::module_::import("torch");
    dtypes_ = {{torch.attr("float32"), Kind::float32}, {torch.attr("bool"), Kind::boolean},
               {torch.attr("int32"), Kind::int32},     {torch.attr("int64"), Kind::int64},
               {torch.attr("float16"), Kind::float16}, {torch.attr("bfloat16"), Kind::bfloat16}};
  }

  // The Call borrows names and memory from `keywords`.
  Call operator()(const py::kwargs& keywords) const {
    Call call;
    call.arguments.reserve(keywords.size());
    for (const auto& [key, value] : keywords) {
      Argument& argument = call.arguments.emplace_back();
      argument.name = key.cast<std::string_view>();
      if (value.is_none()) continue;
      if (py::isinstance<py::int_>(value) || py::isinstance<py::float_>(value)) {
        argument.kind = Kind::number;
        argument.real = value.cast<double>();
        if (py::isinstance<py::int_>(value)) argument.integer = value.cast<Index>();
      } else if (py::isinstance<py::list>(value)) {
        argument.kind = Kind::int_list;
        for (py::handle item : value) argument.shape.push_back(item.cast<Index>());
      } else {
        read_tensor(value, argument);
      }
    }
    return call;
  }

  // Offers `kernel` in `module`, which must not outlive this reader.
  void bind(py::module_& module, const char* name, void (*kernel)(const Call&)) const {
    module.def(name, [this, kernel](const py::kwargs& keywords) {
      const Call call = (*this)(keywords);
      const py::gil_scoped_release unlocked;
      kernel(call);
    });
  }

 private:
  void read_tensor(py::handle tensor, Argument& argument) const {
    if (!tensor.attr(device_flag_).cast<bool>()) reject(argument.name, "is on the wrong device");
    if (!ask(tensor, is_contiguous_).cast<bool>()) reject(argument.name, "is not contiguous");
    const py::object dtype = tensor.attr(dtype_);
    for (const auto& [known, kind] : dtypes_)
      if (dtype.is(known)) argument.kind = kind;
    if (argument.kind == Kind::none) reject(argument.name, "has an unsupported dtype");
    argument.data = reinterpret_cast<void*>(ask(tensor, data_ptr_).cast<std::uintptr_t>());
    bool empty = false;
    const py::tuple shape = tensor.attr(shape_);
    argument.shape.reserve(shape.size());
    for (py::handle size : shape) {
      argument.shape.push_back(size.cast<Index>());
      empty |= argument.shape.back() == 0;
    }
    if (!empty && !argument.data) reject(argument.name, "has no storage");
  }

  // Calls a method without making an object for it.
  static py::object ask(py::handle object, py::handle method) {
    PyObject* answer = PyObject_CallMethodNoArgs(object.ptr(), method.ptr());
    if (!answer) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(answer);
  }

  // Python finds an attribute fastest by its interned name.
  static py::str interned(const char* name) {
    return py::reinterpret_steal<py::str>(PyUnicode_InternFromString(name));
  }

  py::str device_flag_, is_contiguous_ = interned("is_contiguous"), dtype_ = interned("dtype");
  py::str data_ptr_ = interned("data_ptr"), shape_ = interned("shape");
  std::vector<std::pair<py::object, Kind>> dtypes_;
};

}  // namespace vrk
