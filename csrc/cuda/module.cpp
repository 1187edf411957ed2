// The `vrkernels._cuda` module. It links the CUDA runtime statically, and imports without a driver.
#include <cuda_runtime.h>

#include "python_call.h"

namespace vrk::cuda {
void sample_subsets(const Call&);
void warp_propagate_forward(const Call&);
void warp_propagate_backward(const Call&);
}  // namespace vrk::cuda

PYBIND11_MODULE(_cuda, module) {
  // Never freed: it holds Python objects, which must not be released after the interpreter is.
  const auto* read = new vrk::CallReader("is_cuda");
  read->bind(module, "sample_subsets", vrk::cuda::sample_subsets);
  read->bind(module, "warp_propagate_forward", vrk::cuda::warp_propagate_forward);
  read->bind(module, "warp_propagate_backward", vrk::cuda::warp_propagate_backward);
  // nvcc may be newer than the driver, even where PyTorch's own runtime is not.
  module.def("runtime_problem", []() -> pybind11::object {
    int devices = 0;
    const cudaError_t status = cudaGetDeviceCount(&devices);
    if (status == cudaSuccess) return pybind11::none();
    return pybind11::str(cudaGetErrorString(status));
  });
}
