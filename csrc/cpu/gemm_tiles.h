// The parts of a blocked product, which gemm.cpp explains and modulated.cpp also uses.
#pragma once

#include "gemm.h"

namespace vrk::VRK_ISA {

constexpr int kTileRows = 6;
constexpr int kTileVectors = kRegisters / 8;  // the totals take three quarters of the registers
constexpr Index kPanel = kTileVectors * kLanes;
constexpr Index kBlockDepth = 256, kBlockColumns = 256, kBlockRows = 16 * kTileRows;

// total += a b over `steps` steps of depth, which `a` and `b` are moved past.
template <int Rows, int Vectors, class Lanes>
VRK_INLINE void add_steps(Vec (&total)[Rows][Vectors], Index steps, Matrix& a, const float*& b,
                          Index b_stride, Lanes lanes) {
#pragma GCC unroll 2
  for (; steps > 0; --steps, a.data += a.column_stride, b += b_stride) {
    Vec row[Vectors];
    VRK_UNROLL for (int j = 0; j < Vectors; ++j) row[j] = lanes.load(b + j * kLanes);
    VRK_UNROLL for (int i = 0; i < Rows; ++i) {
      const Vec scale = splat(a.data[i * a.row_stride]);
      VRK_UNROLL for (int j = 0; j < Vectors; ++j) total[i][j] += scale * row[j];
    }
  }
}

// Copies b[depth, n] as [panel][depth][kPanel].
void pack_panels(Matrix b, Index depth, Index n, float* packed);

// Copies a transposed a[m, depth] as [strip][depth][kTileRows].
void pack_strips(Matrix a, Index m, Index depth, float* packed);

// On the calling thread, for a `b` that is one packed panel.
void multiply_panel(const Product& product);

}  // namespace vrk::VRK_ISA
