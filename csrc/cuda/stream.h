// The caller's device and stream, for the length of one call.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "call.h"

namespace vrk::cuda {

inline void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

class Stream {
 public:
  explicit Stream(const Call& call)
      : stream_(reinterpret_cast<cudaStream_t>(call.integer("stream"))),
        device_(static_cast<int>(call.integer("device"))) {
    check(cudaGetDevice(&previous_));
    if (device_ != previous_) check(cudaSetDevice(device_));
  }
  Stream(const Stream&) = delete;
  ~Stream() {
    if (device_ != previous_) cudaSetDevice(previous_);
  }
  operator cudaStream_t() const { return stream_; }

 private:
  cudaStream_t stream_;
  int device_, previous_ = 0;
};

constexpr int kBlock = 128;

// Kernels stride over their work, so the grid may be smaller than it.
inline unsigned blocks_for(Index threads) {
  return static_cast<unsigned>(std::min<Index>((threads + kBlock - 1) / kBlock, 1 << 20));
}

}  // namespace vrk::cuda
