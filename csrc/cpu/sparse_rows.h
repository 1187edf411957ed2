// Products of one sparse row, given as values and their columns, with a dense matrix of `d`-wide
// rows. For each pair they cost two to three times what a blocked product does.
#pragma once

#include <type_traits>

#include "simd.h"

namespace vrk::VRK_ISA {

// Calls body(vectors, offset, lanes) over [0, d), in strips as wide as the registers allow.
template <class Body>
VRK_INLINE void for_strips(Index d, Body body) {
  Index at = 0;
  for (; at + 8 * kLanes <= d; at += 8 * kLanes)
    body(std::integral_constant<int, 8>{}, at, AllLanes{});
  for (; at + 4 * kLanes <= d; at += 4 * kLanes)
    body(std::integral_constant<int, 4>{}, at, AllLanes{});
  for_lanes(d - at, [&](Index rest, auto lanes)
                        VRK_LAMBDA { body(std::integral_constant<int, 1>{}, at + rest, lanes); });
}

// out = the sum over j of weights[j] * matrix[columns[j]]
template <class Columns>
void sum_rows(const float* weights, Columns columns, const float* matrix, Index d, float* out) {
  for_strips(d, [=](auto vectors, Index at, auto lanes) VRK_LAMBDA {
    constexpr int kVectors = decltype(vectors)::value;
    Vec total[kVectors] = {};
    for (Index j = 0; j < columns.count; ++j) {
      const float* row = matrix + at + columns[j] * d;
      VRK_UNROLL for (int v = 0; v < kVectors; ++v) total[v] +=
          weights[j] * lanes.load(row + v * kLanes);
    }
    VRK_UNROLL for (int v = 0; v < kVectors; ++v) lanes.store(out + at + v * kLanes, total[v]);
  });
}

// out[j] = x . matrix[columns[j]]. `out` has room for a multiple of four.
template <class Columns>
void dot_rows(const float* x, Columns columns, const float* matrix, Index d, float* out) {
  for (Index j = 0; j < columns.count; j += 4) {
    const float* rows[4];
    VRK_UNROLL for (int c = 0; c < 4; ++c) rows[c] =
        matrix + columns[std::min(j + c, columns.count - 1)] * d;
    Vec total[4] = {};
    for_lanes(d, [&](Index at, auto lanes) VRK_LAMBDA {
      const Vec part = lanes.load(x + at);
      VRK_UNROLL for (int c = 0; c < 4; ++c) total[c] += part * lanes.load(rows[c] + at);
    });
    store(out + j, sums(total));
  }
}

// matrix[columns[j]] += weights[j] * x
template <class Columns>
void add_to_rows(const float* x, const float* weights, Columns columns, float* matrix, Index d) {
  for_strips(d, [=](auto vectors, Index at, auto lanes) VRK_LAMBDA {
    constexpr int kVectors = decltype(vectors)::value;
    Vec part[kVectors];
    VRK_UNROLL for (int v = 0; v < kVectors; ++v) part[v] = lanes.load(x + at + v * kLanes);
    for (Index j = 0; j < columns.count; ++j) {
      const float weight = weights[j];
      float* row = matrix + at + columns[j] * d;
      VRK_UNROLL for (int v = 0; v < kVectors; ++v) lanes.add(row + v * kLanes, weight * part[v]);
    }
  });
}

}  // namespace vrk::VRK_ISA
