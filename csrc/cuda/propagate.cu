// A warp takes one graph; `common/warp_propagate.h` has the steps.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common/warp_propagate.h"
#include "stream.h"

namespace vrk::cuda {
namespace {

constexpr int kWarp = 32;

struct Lanes {
  Index nodes;

  template <class Phase>
  __device__ void operator()(Phase phase) const {
    for (Index i = threadIdx.x % kWarp; i < nodes; i += kWarp) phase(i);
    __syncwarp();  // also orders the lanes' writes to global memory
  }
};

template <class T, bool kBackward>
__global__ void __launch_bounds__(kBlock) walk(const __grid_constant__ WarpWalk<T> w) {
  const Index stride = Index{gridDim.x} * (kBlock / kWarp);
  for (Index b = (Index{blockIdx.x} * kBlock + threadIdx.x) / kWarp; b < w.B; b += stride) {
    if constexpr (kBackward) {
      warp_walk_backward(w, b, Lanes{w.N});
    } else {
      warp_walk_forward(w, b, Lanes{w.N});
    }
  }
}

template <class T, bool kBackward>
void launch(const Call& call) {
  const Stream stream(call);
  for_each_warp_launch<T>(call, kBackward, [&](const WarpWalk<T>& w) {
    walk<T, kBackward><<<blocks_for(w.B * kWarp), kBlock, 0, stream>>>(w);
    check(cudaGetLastError());
  });
}

template <bool kBackward>
void launch_for_dtype(const Call& call) {
  switch (call.kind("logits")) {
    case Kind::float32:
      return launch<float, kBackward>(call);
    case Kind::float16:
      return launch<__half, kBackward>(call);
    case Kind::bfloat16:
      return launch<__nv_bfloat16, kBackward>(call);
    default:
      reject("logits", "has an unsupported dtype");
  }
}

}  // namespace

void warp_propagate_forward(const Call& call) { launch_for_dtype<false>(call); }
void warp_propagate_backward(const Call& call) { launch_for_dtype<true>(call); }

}  // namespace vrk::cuda
