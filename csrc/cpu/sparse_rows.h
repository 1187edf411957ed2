// Products of one sparse row, given as values and their columns, with a dense matrix of `d`-wide
// rows. For each pair they cost two to three times what a blocked product does.
#pragma once

#include "simd.h"

namespace vrk::VRK_ISA {

template <int Vectors, class Columns, class Lanes>
VRK_INLINE void sum_strip(const float* weights, Columns columns, const float* matrix, Index d,
                          float* out, Lanes lanes) {
  Vec total[Vectors] = {};
  for (Index j = 0; j < columns.count; ++j) {
    const float* row = matrix + columns[j] * d;
    VRK_UNROLL for (int v = 0; v < Vectors; ++v) total[v] +=
        weights[j] * lanes.load(row + v * kLanes);
  }
  VRK_UNROLL for (int v = 0; v < Vectors; ++v) lanes.store(out + v * kLanes, total[v]);
}

// out = the sum over j of weights[j] * matrix[columns[j]]
template <class Columns>
void sum_rows(const float* weights, Columns columns, const float* matrix, Index d, float* out) {
  Index at = 0;
  for (; at + 8 * kLanes <= d; at += 8 * kLanes)
    sum_strip<8>(weights, columns, matrix + at, d, out + at, AllLanes{});
  for (; at + 4 * kLanes <= d; at += 4 * kLanes)
    sum_strip<4>(weights, columns, matrix + at, d, out + at, AllLanes{});
  for_lanes(d - at, [&](Index rest, auto lanes) VRK_LAMBDA {
    sum_strip<1>(weights, columns, matrix + at + rest, d, out + at + rest, lanes);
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
  Index at = 0;
  for (; at + 4 * kLanes <= d; at += 4 * kLanes) {
    Vec part[4];
    VRK_UNROLL for (int v = 0; v < 4; ++v) part[v] = load(x + at + v * kLanes);
    for (Index j = 0; j < columns.count; ++j) {
      const float weight = weights[j];
      float* row = matrix + columns[j] * d + at;
      VRK_UNROLL for (int v = 0; v < 4; ++v) AllLanes{}.add(row + v * kLanes, weight * part[v]);
    }
  }
  for (Index j = 0; j < columns.count && at < d; ++j)
    add_scaled(matrix + columns[j] * d + at, x + at, weights[j], d - at);
}

}  // namespace vrk::VRK_ISA
