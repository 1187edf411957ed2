// A register-blocked product: a few rows of `a` stay in L1 while a packed block of `b` streams
// from L2. Thin products, for which packing would cost as much as the arithmetic, skip it.
#include "gemm.h"

#include <vector>

#include "bfloat_pairs.h"

namespace vrk::VRK_ISA {
namespace {

constexpr int kTileRows = 6;
constexpr int kTileVectors = kRegisters / 8;  // the totals take three quarters of the registers
constexpr Index kPanel = kTileVectors * kLanes;
constexpr Index kBlockDepth = 256, kBlockColumns = 256, kBlockRows = 16 * kTileRows;
constexpr Index kFitsL1 = 6144;  // floats

// `ahead`, if given, is two later rows of `a`, which are fetched into L2 during the arithmetic.
template <bool Pairs, int Rows, int Vectors, class Lanes>
VRK_INLINE void tile(Index depth, Matrix a, const float* b, Index b_stride, float* c,
                     Index c_stride, bool accumulate, Lanes lanes, const float* ahead = nullptr) {
  Vec total[Rows][Vectors] = {};
  if (depth >= 64) {
    VRK_UNROLL for (int i = 0; i < Rows; ++i)
        VRK_UNROLL for (int j = 0; j < Vectors * kLanes; j += 16)
            __builtin_prefetch(c + i * c_stride + j, 1);
  }
  const float* column = a.data;
  const auto advance_by = [&](Index steps) VRK_LAMBDA {
#pragma GCC unroll 2
    for (; steps > 0; --steps, column += a.column_stride, b += b_stride) {
      Vec row[Vectors];
      VRK_UNROLL for (int j = 0; j < Vectors; ++j) row[j] = lanes.load(b + j * kLanes);
      VRK_UNROLL for (int i = 0; i < Rows; ++i) {
        const Vec scale = splat(column[i * a.row_stride]);
        VRK_UNROLL for (int j = 0; j < Vectors; ++j) {
          if constexpr (Pairs)
            add_pair_products(total[i][j], scale, row[j]);
          else
            total[i][j] += scale * row[j];
        }
      }
    }
  };
  for (; Rows == kTileRows && ahead && depth >= 16; depth -= 16, ahead += 16) {
    __builtin_prefetch(ahead, 0, 2);
    __builtin_prefetch(ahead + a.row_stride, 0, 2);
    advance_by(16);
  }
  advance_by(depth);
  VRK_UNROLL for (int i = 0; i < Rows; ++i) {
    VRK_UNROLL for (int j = 0; j < Vectors; ++j) {
      float* out = c + i * c_stride + j * kLanes;
      lanes.store(out, accumulate ? lanes.load(out) + total[i][j] : total[i][j]);
    }
  }
}

// `b` in panels of kPanel columns, packed or where it lies.
struct Panels {
  const float* data;
  Index row_stride, panel_stride;
};

// The first of `rows` rows, as many as a tile has.
template <bool Pairs, int Rows = kTileRows>
void strip(Index rows, Index n, Index depth, Matrix a, Panels b, float* c, Index c_stride,
           bool accumulate) {
  if constexpr (Rows > 1)
    if (rows < Rows) return strip<Pairs, Rows - 1>(rows, n, depth, a, b, c, c_stride, accumulate);
  const float* panel = b.data;
  const Index fetched = a.column_stride == 1 && depth >= 64 ? std::min<Index>(rows, 2 * Rows) : 0;
  for (Index i = Rows; n >= kPanel; n -= kPanel, c += kPanel, panel += b.panel_stride, i += 2)
    tile<Pairs, Rows, kTileVectors>(depth, a, panel, b.row_stride, c, c_stride, accumulate,
                                    AllLanes{}, i + 2 <= fetched ? a.from(i, 0).data : nullptr);
  for_lanes(n, [&](Index j, auto lanes) VRK_LAMBDA {
    tile<Pairs, Rows, 1>(depth, a, panel + j, b.row_stride, c + j, c_stride, accumulate, lanes);
  });
}

void pack_panels(Matrix b, Index depth, Index n, float* packed) {
  const auto at = [=](Index p, Index j) {
    return packed + (j / kPanel * depth + p) * kPanel + j % kPanel;
  };
  if (b.column_stride == 1) {
    for (Index p = 0; p < depth; ++p) {
      const float* row = b.data + p * b.row_stride;
      const float* ahead = b.data + std::min(p + 4, depth - 1) * b.row_stride;
      for_lanes(n, [&](Index j, auto lanes) VRK_LAMBDA {
        __builtin_prefetch(ahead + j);
        store(at(p, j), lanes.load(row + j));
      });
    }
    return;
  }
  const Index stride = b.column_stride, whole_n = n / 4 * 4, whole_depth = depth / 4 * 4;
  for (Index j = 0; j < whole_n; j += 4) {
    const float* in = b.data + j * stride;
    const float* ahead = b.data + std::min(j + 4, whole_n - 4) * stride;
    float* out = at(0, j);
    for (Index p = 0; p < whole_depth; p += 4) {
      Quad q[4];
      __builtin_prefetch(ahead + (p / 4 % 4) * stride + p);
      VRK_UNROLL for (int i = 0; i < 4; ++i) q[i] = load<Quad>(in + i * stride + p);
      transpose(q[0], q[1], q[2], q[3]);
      VRK_UNROLL for (int i = 0; i < 4; ++i) store(out + (p + i) * kPanel, q[i]);
    }
  }
  for (Index j = 0; j < n; ++j)
    for (Index p = j < whole_n ? whole_depth : 0; p < depth; ++p)
      *at(p, j) = b.data[j * stride + p];
}

// A transposed `a` would touch a new cache line, often of one cache set, at each step of a tile.
void pack_strips(Matrix a, Index m, Index depth, float* packed) {
  for (Index p = 0; p < depth; ++p) {
    const float* in = a.data + p * a.column_stride;
    const float* ahead = a.data + std::min(p + 8, depth - 1) * a.column_stride;
    for (Index i = 0; i < m; i += 16) __builtin_prefetch(ahead + i);
    Index i = 0;
    for (; i + kTileRows <= m; i += kTileRows)
      std::memcpy(packed + i * depth + p * kTileRows, in + i, kTileRows * sizeof(float));
    std::copy(in + i, in + m, packed + i * depth + p * kTileRows);
  }
}

template <bool Pairs>
void multiply_blocked(const Product& p) {
  // Kept between calls, because fresh pages would cost more than a small product.
  static thread_local const Scratch<> packed_b(kBlockDepth * kBlockColumns * (1 + Pairs));
  static thread_local const Scratch<> packed_a(kBlockDepth * kBlockRows * (1 + Pairs));
  constexpr Index kStep = kBlockDepth * (1 + Pairs);
  for (Index j = 0; j < p.n; j += kBlockColumns) {
    const Index n = std::min(kBlockColumns, p.n - j);
    for (Index at = 0; at < p.k; at += kStep) {
      const Index step = std::min(kStep, p.k - at), depth = ceil_div(step, 1 + Pairs);
      Matrix b = p.b.from(at, j);
      if constexpr (Pairs) b = to_pairs(b, step, n, packed_b + kBlockDepth * kBlockColumns);
      Panels panels{b.data, b.row_stride, kPanel};
      if (b.column_stride != 1 || (p.m > kTileRows && depth * b.row_stride > kFitsL1)) {
        pack_panels(b, depth, n, packed_b);
        panels = {packed_b, kPanel, depth * kPanel};
      }
      for (Index block = 0; block < p.m; block += kBlockRows) {
        const Index m = std::min(kBlockRows, p.m - block);
        Matrix a = p.a.from(block, at);
        if constexpr (Pairs)
          a = to_pairs(a.transposed(), step, m, packed_a + kBlockDepth * kBlockRows).transposed();
        const bool pack_a = a.column_stride != 1 && depth * a.column_stride > kFitsL1;
        if (pack_a) pack_strips(a, m, depth, packed_a);
        for (Index i = 0; i < m; i += kTileRows) {
          const Matrix rows = pack_a ? Matrix{packed_a + i * depth, 1, kTileRows} : a.from(i, 0);
          strip<Pairs>(m - i, n, depth, rows, panels, p.c + (block + i) * p.c_stride + j,
                       p.c_stride, p.accumulate || at > 0);
        }
      }
    }
  }
}

// Rows of `a` against four columns of a transposed `b`, as dot products.
template <int Rows = kRegisters == 32 ? 6 : 3>
Index dot_tile(const Product& p, Index i, Index j) {
  if constexpr (Rows > 1)
    if (p.m - i < Rows) return dot_tile<Rows - 1>(p, i, j);
  const Index columns = std::min<Index>(4, p.n - j);
  const float *a = p.a.from(i, 0).data, *b[4];
  for (int c = 0; c < 4; ++c) b[c] = p.b.from(0, j + std::min<Index>(c, columns - 1)).data;
  Vec total[Rows][4] = {};
  for_lanes(p.k, [&, stride = p.a.row_stride](Index at, auto lanes) VRK_LAMBDA {
    Vec row[Rows];
    VRK_UNROLL for (int r = 0; r < Rows; ++r) row[r] = lanes.load(a + r * stride + at);
    VRK_UNROLL for (int c = 0; c < 4; ++c) {
      const Vec column = lanes.load(b[c] + at);
      VRK_UNROLL for (int r = 0; r < Rows; ++r) total[r][c] += row[r] * column;
    }
  });
  VRK_UNROLL for (int r = 0; r < Rows; ++r) {
    const Quad result = sums(total[r]);
    float* out = p.c + (i + r) * p.c_stride + j;
    if (columns == 4)
      store(out, p.accumulate ? load<Quad>(out) + result : result);
    else
      for (Index c = 0; c < columns; ++c) out[c] = p.accumulate ? out[c] + result[c] : result[c];
  }
  return Rows;
}

bool suits_dots(const Product& p) {
  return p.a.column_stride == 1 && p.b.row_stride == 1 && p.k >= 4 * kLanes &&
         std::min(p.m, p.n) <= 40;
}

void multiply_block(const Product& p, bool by_dots, bool in_pairs = false) {
  if (p.k == 0) {
    for (Index i = 0; i < p.m && !p.accumulate; ++i) clear(p.c + i * p.c_stride, p.n);
  } else if (!by_dots) {
    in_pairs ? multiply_blocked<kLanes == 16>(p) : multiply_blocked<false>(p);
  } else if (p.m <= p.n) {  // the long operand passes through once
    for (Index j = 0; j < p.n; j += 4)
      for (Index i = 0; i < p.m;) i += dot_tile(p, i, j);
  } else {
    for (Index i = 0, rows = p.m; i < p.m; i += rows)
      for (Index j = 0; j < p.n; j += 4) rows = dot_tile(p, i, j);
  }
}

}  // namespace

void multiply(const Product& product) { multiply_block(product, suits_dots(product)); }

void multiply(const Team& team, const Product* products, Index count) {
  double work = 0;
  for (Index i = 0; i < count; ++i)
    work += double(products[i].m + 8) * products[i].n * products[i].k / 8;
  const Index threads = team.threads_for(work);

  // Every product is cut for every thread, which balances products of unequal size. The method
  // is chosen before cutting, so that the bits do not depend on the number of threads.
  struct Block {
    Product product;
    bool by_dots;
  };
  std::vector<Block> blocks;
  for (Index index = 0; index < count; ++index) {
    const Product& p = products[index];
    if (p.m == 0 || p.n == 0) continue;
    const Index narrowest = p.m > 64 ? 128 : 64;
    const Index column_parts = std::clamp<Index>(p.n / narrowest, 1, threads);
    const Index columns = round_up(ceil_div(p.n, column_parts), kPanel);
    const Index rows = round_up(ceil_div(p.m, ceil_div(threads, column_parts)), kTileRows);
    for (Index i = 0; i < p.m; i += rows)
      for (Index j = 0; j < p.n; j += columns)
        blocks.push_back({{std::min(rows, p.m - i), std::min(columns, p.n - j), p.k, p.a.from(i, 0),
                           p.b.from(0, j), p.c + i * p.c_stride + j, p.c_stride, p.accumulate},
                          suits_dots(p)});
  }
  const bool pairs = team.bfloat16_products;
  const auto tasks = static_cast<Index>(blocks.size());
  team.for_each(tasks, work / std::max<Index>(tasks, 1),
                [&](Index i) { multiply_block(blocks[i].product, blocks[i].by_dots, pairs); });
}

}  // namespace vrk::VRK_ISA
