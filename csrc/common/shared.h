// Marks functions that the CPU and CUDA builds both compile.
#pragma once

#ifdef __CUDACC__
#define VRK_SHARED __host__ __device__ __forceinline__
#define VRK_SHARED_METHOD VRK_SHARED
#else
// Always inlined, so that no instruction set's copy can be linked in place of another's.
#define VRK_SHARED static inline __attribute__((always_inline))
#define VRK_SHARED_METHOD inline __attribute__((always_inline))
#endif
