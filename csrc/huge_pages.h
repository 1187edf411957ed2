// Fewer page faults for large new memory, and fewer misses of the address cache when it is
// gathered.
#pragma once

#include <cstdint>
#include <cstdlib>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace vrk {

constexpr std::uintptr_t kHugePageBytes = 2 << 20;

// glibc returns free memory to the system once it has twice the largest block that it has unmapped,
// up to 32 MiB. Until a program has freed so large a tensor, a loop over smaller ones may pay for
// all their pages at every call, which can double a kernel's time. Freeing one untouched block
// settles that. It changes nothing where the user has set malloc's thresholds.
inline void let_malloc_keep_pages() {
#ifdef __GLIBC__
  [[maybe_unused]] static const bool once = [] {
    void* volatile block = std::malloc((32 << 20) - (64 << 10));
    std::free(block);
    return true;
  }();
#endif
}

inline void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::uintptr_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kHuge = kHugePageBytes;
  const auto start = reinterpret_cast<std::uintptr_t>(data);
  const auto first = (start + kHuge - 1) / kHuge * kHuge, end = (start + bytes) / kHuge * kHuge;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

}  // namespace vrk
