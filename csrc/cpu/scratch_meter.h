// Counts the kernels' scratch memory, which PyTorch's profiler cannot see.
#pragma once

#include <atomic>

#include "call.h"

namespace vrk {

// One for all threads and instruction sets.
class ScratchMeter {
 public:
  // Negative when memory is given back.
  void add(Index bytes) {
    const Index now = held_ += bytes;
    for (Index most = most_; now > most && !most_.compare_exchange_weak(most, now);) continue;
  }

  // The most bytes held at once since the previous call, beyond those held at that call.
  Index take_peak() {
    const Index now = held_;
    return most_.exchange(now) - baseline_.exchange(now);
  }

 private:
  std::atomic<Index> held_{0}, most_{0}, baseline_{0};
};

inline ScratchMeter scratch_meter;

}  // namespace vrk
