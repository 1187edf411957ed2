// The `vrkernels._cpu` module: one submodule of kernels for each instruction set that this CPU has.
#include "python_call.h"
#include "scratch_meter.h"

#ifdef VRK_X86
#include <cpuid.h>
#endif

#define VRK_KERNELS(X, isa)       \
  X(isa, multiply_adds)           \
  X(isa, sample_subsets)          \
  X(isa, subset_pool_forward)     \
  X(isa, subset_pool_backward)    \
  X(isa, relation_forward)        \
  X(isa, relation_backward)       \
  X(isa, dense_forward)           \
  X(isa, dense_backward)          \
  X(isa, gcn_forward)             \
  X(isa, gcn_backward)            \
  X(isa, pair_scores_forward)     \
  X(isa, pair_scores_backward)    \
  X(isa, attend_forward)          \
  X(isa, attend_backward)         \
  X(isa, propagate_forward)       \
  X(isa, propagate_backward)      \
  X(isa, warp_propagate_forward)  \
  X(isa, warp_propagate_backward) \
  X(isa, word_walk_forward)       \
  X(isa, word_walk_backward)      \
  X(isa, sparse_forward)          \
  X(isa, sparse_backward)

#define VRK_DECLARE(isa, name) \
  namespace vrk::isa {         \
  void name(const Call&);      \
  }
VRK_KERNELS(VRK_DECLARE, baseline)
VRK_KERNELS(VRK_DECLARE, avx2)
VRK_KERNELS(VRK_DECLARE, avx512)

namespace py = pybind11;

// What decides whose products are the faster.
static py::set features() {
  py::set found;
#ifdef VRK_EMULATE_AVX512
  found.add("bfloat16");
#endif
#ifdef VRK_X86
  unsigned a, b, c, d;
  if (__builtin_cpu_is("amd")) found.add("amd");
  if (__get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 5 & 1) found.add("bfloat16");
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

  VRK_OFFER(baseline)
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
#ifdef _OPENMP
  module.attr("threaded") = true;
#else
  module.attr("threaded") = false;
#endif
}
