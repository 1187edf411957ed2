// Fewer page faults for large new memory, and fewer misses of the address cache when it is
// gathered.
#pragma once

#include <cstdint>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace vrk {

constexpr std::uintptr_t kHugePageBytes = 2 << 20;

inline void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::uintptr_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kHuge = kHugePageBytes;
  const auto start = reinterpret_cast<std::uintptr_t>(data);
  const auto first = (start + kHuge - 1) / kHuge * kHuge, end = (start + bytes) / kHuge * kHuge;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

}  // namespace vrk
