// Transposes a matrix of floats, in squares of four by four.
#pragma once

#include "simd.h"

namespace vrk::VRK_ISA {

// to[j, i] = from[i, j]
VRK_INLINE void transpose_into(float* to, Index to_stride, const float* from, Index from_stride,
                               Index is, Index js) {
  const Index whole_is = is / 4 * 4, whole_js = js / 4 * 4;
  for (Index i = 0; i < whole_is; i += 4)
    for (Index j = 0; j < whole_js; j += 4) {
      Quad quads[4];
      for (int k = 0; k < 4; ++k) quads[k] = load<Quad>(from + (i + k) * from_stride + j);
      transpose(quads[0], quads[1], quads[2], quads[3]);
      for (int k = 0; k < 4; ++k) store(to + (j + k) * to_stride + i, quads[k]);
    }
  if (whole_is == is && whole_js == js) return;
  for (Index i = 0; i < is; ++i)
    for (Index j = i < whole_is ? whole_js : 0; j < js; ++j)
      to[j * to_stride + i] = from[i * from_stride + j];
}

}  // namespace vrk::VRK_ISA
