// The `vrkernels._cpu` module: one submodule of kernels for each instruction set that this CPU has.
#include "kernels.h"
#include "python_call.h"
#include "scratch_meter.h"
#include "threads.h"

#ifdef VRK_X86
#include <cpuid.h>
#endif

VRK_KERNELS(VRK_DECLARE, baseline)
VRK_KERNELS(VRK_DECLARE, avx2)
VRK_KERNELS(VRK_DECLARE, avx512)
VRK_KERNELS(VRK_DECLARE, neon)

namespace py = pybind11;

// What decides whose products are the faster.
static py::set features() {
  py::set found;
#ifdef VRK_X86
  unsigned a, b, c, d;
  if (__builtin_cpu_is("amd")) found.add("amd");
  if (__get_cpuid_count(7, 0, &a, &b, &c, &d) && d >> 23 & 1) found.add("float16");
#endif
  return found;
}

PYBIND11_MODULE(_cpu, module) {
  // Never freed: it holds Python objects, which must not be released after the interpreter is.
  const auto* read = new vrk::CallReader("is_cpu");
  py::dict instruction_sets;  // slowest first
  py::module_ kernels;
#define VRK_BIND(isa, name) read->bind(kernels, #name, vrk::isa::name);
#define VRK_OFFER(isa)                                           \
  instruction_sets[#isa] = kernels = module.def_submodule(#isa); \
  VRK_KERNELS(VRK_BIND, isa)

#ifdef __aarch64__
  VRK_OFFER(neon)
#else
  VRK_OFFER(baseline)
#endif
#ifdef VRK_X86
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    VRK_OFFER(avx2)
#ifndef VRK_EMULATE_AVX512
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
#endif
    {
      VRK_OFFER(avx512)
    }
  }
#endif
  module.def("take_scratch_peak", [] { return vrk::scratch_meter.take_peak(); });
  module.attr("features") = features();
  module.attr("instruction_sets") = instruction_sets;

  const py::object torch_library = py::module_::import("torch._C").attr("__file__");
  const py::bytes path = py::module_::import("os").attr("fsencode")(torch_library);
  vrk::share_threads_of(std::string(path).c_str());
  module.attr("threaded") = vrk::parallel_region != nullptr;
}
