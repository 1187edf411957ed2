// The kernels run on PyTorch's own OpenMP threads, and link no runtime of their own. A second
// runtime would compete with the first for the cores, and on macOS it aborts the process.
#pragma once

#include <dlfcn.h>

namespace vrk {

// Runs body(data) on each of `threads` threads, and waits for them. GCC turns `omp parallel` into
// this call, which LLVM's and Intel's runtimes offer too.
using ParallelRegion = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

// Without it, the kernels use one thread.
inline ParallelRegion parallel_region = nullptr;

// Takes the runtime that `library` is, or depends on.
inline void share_threads_of(const char* library) {
  if (void* handle = dlopen(library, RTLD_LAZY))
    parallel_region = reinterpret_cast<ParallelRegion>(dlsym(handle, "GOMP_parallel"));
}

}  // namespace vrk
