// Maps large new memory before threads fill it. Two threads that first touch a huge page together
// would each clear one, and the system would then throw one away.
#pragma once

#include "huge_pages.h"
#include "parallel.h"

namespace vrk::VRK_ISA {

// It overwrites some of the memory.
inline void map_in_parallel(const Team& team, void* data, Index bytes) {
  constexpr Index kPage = kHugePageBytes;
  advise_huge_pages(data, bytes);
  if (team.threads == 1)
    return;  // a page that is cleared just before its use is still in the cache
  const Index skipped = -reinterpret_cast<std::uintptr_t>(data) % kPage;
  team.for_each((bytes - skipped) / kPage, kPage,
                [=](Index page) { static_cast<char*>(data)[skipped + page * kPage] = 0; });
}

}  // namespace vrk::VRK_ISA
