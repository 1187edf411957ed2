// Operands for AVX-512's bfloat16 product, which multiplies two pairs a lane and adds in float32.
// A pair of neighbours along the depth travels in the bits of one float.
#pragma once

#include "gemm.h"

namespace vrk::VRK_ISA {

// Assembly, so that no other code of this file needs a CPU that has these instructions. The
// portable versions serve the sanitizer build.
#ifdef __AVX512F__
VRK_INLINE void add_pair_products(Vec& total, Vec a, Vec b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
}

// Neighbours within [first, second].
VRK_INLINE Vec pairs_along(Vec first, Vec second) {
  Vec pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(first), "v"(second));
  return pairs;
}

// Each lane of `even` with that of `odd`.
VRK_INLINE Vec pairs_across(Vec even, Vec odd) {
  const Bits lane{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return (Vec)_mm512_permutexvar_epi16((__m512i)(lane | (lane + 16) << 16),
                                       (__m512i)pairs_along(even, odd));
}
#else
VRK_INLINE void add_pair_products(Vec& total, Vec a, Vec b) {
  total += (Vec)((Bits)a << 16) * (Vec)((Bits)b << 16);
  total += (Vec)((Bits)a & 0xFFFF0000u) * (Vec)((Bits)b & 0xFFFF0000u);
}

VRK_INLINE Vec pairs_across(Vec even, Vec odd) {
  return (Vec)(round_to_bfloat16(even) | round_to_bfloat16(odd) << 16);
}

VRK_INLINE Vec pairs_along(Vec first, Vec second) {
  const Vec both[2] = {first, second};
  Vec parts[2];
  for (int i = 0; i < 2 * kLanes; ++i) parts[i % 2][i / 2] = both[i / kLanes][i % kLanes];
  return pairs_across(parts[0], parts[1]);
}
#endif

// [depth, n] as [depth / 2, n] pairs, in the same orientation. `out` holds that shape with both
// sides rounded up to whole vectors.
inline Matrix to_pairs(Matrix in, Index depth, Index n, float* out) {
  if (in.row_stride == 1) {
    const Index stride = round_up(ceil_div(depth, 2), kLanes), whole = depth - depth % (2 * kLanes);
    const int first = std::min<int>(depth - whole, kLanes), second = depth - whole - first;
    for (Index j = 0; j < n; ++j) {
      const float* line = in.from(0, j).data;
      for (Index p = 0; p < whole; p += 2 * kLanes)
        store(out + j * stride + p / 2, pairs_along(load(line + p), load(line + p + kLanes)));
      if (first)
        store(out + j * stride + whole / 2,
              pairs_along(FirstLanes{first}.load(line + whole),
                          FirstLanes{second}.load(line + whole + first)));
    }
    return {out, 1, stride};
  }
  const Index stride = round_up(n, kLanes);
  for (Index p = 0; p < depth; p += 2) {
    const float* row = in.from(p, 0).data;
    const float* ahead = in.from(std::min(p + 8, depth - 1), 0).data;
    const float* after = in.from(std::min(p + 9, depth - 1), 0).data;
    for_lanes(n, [&](Index j, auto lanes) VRK_LAMBDA {
      __builtin_prefetch(ahead + j), __builtin_prefetch(after + j);
      const Vec odd = p + 1 < depth ? lanes.load(row + in.row_stride + j) : Vec{};
      store(out + p / 2 * stride + j, pairs_across(lanes.load(row + j), odd));
    });
  }
  return {out, stride, 1};
}

}  // namespace vrk::VRK_ISA
