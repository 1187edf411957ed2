// Sums over the members of a subset, shared by subset pooling and the conditional relation.
#pragma once

#include "parallel.h"

namespace vrk::VRK_ISA {

// The members of one row of `subsets`, as offsets into a sample's objects.
class Members {
 public:
  Members(Index width, Index objects, Index object_stride)
      : width_(width), objects_(objects), stride_(object_stride), offsets_(width) {}

  // Returns how many members the row has. Anything out of range is padding.
  Index read(const std::int32_t* row) {
    count_ = 0;
    for (Index i = 0; i < width_; ++i)
      if (row[i] >= 0 && row[i] < objects_) offsets_[count_++] = row[i] * stride_;
    return count_;
  }

  const Index* begin() const { return offsets_; }
  const Index* end() const { return offsets_ + count_; }

  // out = scale * sum of the members
  void sum(const float* x, float scale, float* out, Index n) const {
    Index i = 0;
    for (; i + 4 * kLanes <= n; i += 4 * kLanes) {
      Vec total[4] = {};
      for (Index member : *this) {
        // The members are more streams than the chip's own prefetcher follows.
        VRK_UNROLL for (int v = 0; v < 4 * kLanes; v += 16)
            __builtin_prefetch(x + member + i + v + 96);
        VRK_UNROLL for (int v = 0; v < 4; ++v) total[v] += load(x + member + i + v * kLanes);
      }
      VRK_UNROLL for (int v = 0; v < 4; ++v) store(out + i + v * kLanes, total[v] * scale);
    }
    for_lanes(n - i, [&](Index j, auto lanes) VRK_LAMBDA {
      Vec total{};
      for (Index member : *this) total += lanes.load(x + member + i + j);
      lanes.store(out + i + j, total * scale);
    });
  }

  // The transpose of `sum`: each member += scale * grad.
  void spread(const float* grad, float scale, float* grad_x, Index n) const {
    for (Index member : *this) add_scaled(grad_x + member, grad, scale, n);
  }

 private:
  Index width_, objects_, stride_, count_ = 0;
  Scratch<Index> offsets_;
};

}  // namespace vrk::VRK_ISA
