// c = a b on AMX, with the operands rounded to bfloat16 and the sums in float32.
//
// One instruction multiplies a tile of `a`, 16 rows that are 32 deep, with one of `b`, 16 columns
// as deep. A square of 32 by 32 of `c` stays in four tiles while the depth passes, so each tile
// that is loaded is used twice.
//
// The arithmetic is then so fast that rounding and packing the operands costs as much, so blocks
// are larger than gemm.cpp's. Both are packed as [strip of 16 rows or columns][step of 32][tile],
// with zeros beyond their edges. In a tile, `a` is [row][pair] and `b` is [pair][column].
#include "amx_support.h"
#include "gemm.h"

#if defined(VRK_AMX) && VRK_LANES == 16
#include "amx_tiles.h"

namespace vrk::VRK_ISA {
namespace {

constexpr Index kStep = 2 * kSide;    // of depth, in one tile
constexpr Index kSquare = 2 * kSide;  // rows and columns of `c` that are summed at once
constexpr Index kDepth = 512, kColumns = 512, kRows = 128;  // of a block, which fits L2

// Interleaving the two halves of the rows, four times over, transposes them.
VRK_INLINE void transpose(Vec (&rows)[kSide]) {
  VRK_UNROLL for (int round = 0; round < 4; ++round) {
    Vec mixed[kSide];
    VRK_UNROLL for (int i = 0; i < kSide / 2; ++i) {
      const Vec first = rows[i], second = rows[i + kSide / 2];
      mixed[2 * i] =
          VRK_SHUFFLE(Bits, first, second, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      mixed[2 * i + 1] = VRK_SHUFFLE(Bits, first, second, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13,
                                     29, 14, 30, 15, 31);
    }
    VRK_UNROLL for (int i = 0; i < kSide; ++i) rows[i] = mixed[i];
  }
}

// Up to 16 floats at line[from], of a line that has `length`.
VRK_INLINE Vec load_within(const float* line, Index from, Index length) {
  if (from + kLanes <= length) return load(line + from);
  return from < length ? FirstLanes{static_cast<int>(length - from)}.load(line + from) : Vec{};
}

// The tile at the corner of in[depth, n]: as [n][pair] for `a`, and [pair][n] for `b`.
template <bool ForA>
VRK_INLINE void pack_tile(Matrix in, Index depth, Index n, float* tile) {
  Vec rows[kSide];
  if (in.row_stride == 1) {
    VRK_UNROLL for (Index j = 0; j < kSide; ++j) {
      const float* line = in.data + j * in.column_stride;
      const Index length = j < n ? depth : 0;
      rows[j] = pairs_along(load_within(line, 0, length), load_within(line, kLanes, length));
    }
    if (!ForA) transpose(rows);
  } else {
    const auto line = [&](Index p) VRK_LAMBDA {
      return load_within(in.data + p * in.row_stride, 0, p < depth ? n : 0);
    };
    VRK_UNROLL for (Index p = 0; p < kSide; ++p) rows[p] =
        pairs_across(line(2 * p), line(2 * p + 1));
    if (ForA) transpose(rows);
  }
  VRK_UNROLL for (Index i = 0; i < kSide; ++i) store(tile + i * kSide, rows[i]);
}

// Packs in[depth, n], taking its tiles in the order of its memory.
template <bool ForA>
void pack(Matrix in, Index depth, Index n, float* packed) {
  const Index steps = ceil_div(depth, kStep), strips = round_up(n, kSquare) / kSide;
  const auto pack_one = [&](Index strip, Index step) VRK_LAMBDA {
    const Index at = step * kStep, j = strip * kSide;
    float* tile = packed + (strip * steps + step) * kTileFloats;
    if (at + kStep <= depth && j + kSide <= n)  // with constant sizes, no bound is checked
      pack_tile<ForA>(in.from(at, j), kStep, kSide, tile);
    else
      pack_tile<ForA>(in.from(at, j), depth - at, n - j, tile);
  };
  const bool along_depth = in.row_stride == 1;
  for (Index outer = 0; outer < (along_depth ? strips : steps); ++outer)
    for (Index inner = 0; inner < (along_depth ? steps : strips); ++inner)
      pack_one(along_depth ? outer : inner, along_depth ? inner : outer);
}

// One square of `c`, from two strips of each operand. Tiles 0 to 3 are the totals.
VRK_INLINE void multiply_square(Tiles& tiles, const float* a, const float* b, Index steps, float* c,
                                Index c_stride, bool accumulate) {
  const Index strip = steps * kTileFloats;
  float* lower = c + kSide * c_stride;
  if (accumulate) {
    tiles.load<0>(c, c_stride);
    tiles.load<1>(c + kSide, c_stride);
    tiles.load<2>(lower, c_stride);
    tiles.load<3>(lower + kSide, c_stride);
  } else {
    tiles.clear<0>();
    tiles.clear<1>();
    tiles.clear<2>();
    tiles.clear<3>();
  }
  for (Index at = 0; at < strip; at += kTileFloats) {
    tiles.load<4>(a + at);
    tiles.load<6>(b + at);
    tiles.add_product<0, 4, 6>();
    tiles.load<7>(b + strip + at);
    tiles.add_product<1, 4, 7>();
    tiles.load<5>(a + strip + at);
    tiles.add_product<2, 5, 6>();
    tiles.add_product<3, 5, 7>();
  }
  tiles.store<0>(c, c_stride);
  tiles.store<1>(c + kSide, c_stride);
  tiles.store<2>(lower, c_stride);
  tiles.store<3>(lower + kSide, c_stride);
}

// c[m, n] from packed operands. A square that would cross c's edge is summed in a copy.
void multiply_packed(Tiles& tiles, const float* a, const float* b, Index steps, Index m, Index n,
                     float* c, Index c_stride, bool accumulate) {
  alignas(64) float edge[kSquare * kSquare] = {};
  for (Index i = 0; i < m; i += kSquare)
    for (Index j = 0; j < n; j += kSquare) {
      const float* left = a + i * steps * kSide;
      const float* right = b + j * steps * kSide;
      float* square = c + i * c_stride + j;
      const Index rows = std::min(kSquare, m - i), columns = std::min(kSquare, n - j);
      if (rows == kSquare && columns == kSquare) {
        multiply_square(tiles, left, right, steps, square, c_stride, accumulate);
        continue;
      }
      for (Index row = 0; row < rows && accumulate; ++row)
        std::copy_n(square + row * c_stride, columns, edge + row * kSquare);
      multiply_square(tiles, left, right, steps, edge, kSquare, accumulate);
      for (Index row = 0; row < rows; ++row)
        std::copy_n(edge + row * kSquare, columns, square + row * c_stride);
    }
}

}  // namespace

void multiply_on_amx(const Product& product) {
  static thread_local const KeptScratch packed_b(kDepth / 2 * kColumns);
  static thread_local const KeptScratch packed_a(kDepth / 2 * kRows);
  Tiles tiles;
  for (Index j = 0; j < product.n; j += kColumns) {
    const Index n = std::min(kColumns, product.n - j);
    for (Index at = 0; at < product.k; at += kDepth) {
      const Index depth = std::min(kDepth, product.k - at);
      pack<false>(product.b.from(at, j), depth, n, packed_b);
      for (Index i = 0; i < product.m; i += kRows) {
        const Index m = std::min(kRows, product.m - i);
        pack<true>(product.a.from(i, at).transposed(), depth, m, packed_a);
        multiply_packed(tiles, packed_a, packed_b, ceil_div(depth, kStep), m, n,
                        product.c + i * product.c_stride + j, product.c_stride,
                        product.accumulate || at > 0);
      }
    }
  }
}

}  // namespace vrk::VRK_ISA
#endif
