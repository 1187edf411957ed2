// c[m, n] = a[m, k] b[k, n], where k is called the depth. From the outermost loop inwards:
//
// - A block is 256 deep, with 256 columns of `b` and 96 rows of `a`. b's part stays in L2.
// - A strip is 6 rows of the block's `a`, against all of its `b`. Those rows stay in L1.
// - A tile is those rows against one panel, which is 2 or 4 vectors of b's columns. Its totals stay
//   in registers. A step of depth loads one row of the panel, and adds its product with each of 6
//   broadcast elements of `a`.
//
// Packing copies an operand into the order in which the tiles read it:
//
// - `b` as [panel][depth][kPanel], if it is transposed or would not fit L1.
// - `a` as [strip][depth][kTileRows], if it is transposed and would not fit L1.
//
// In a thin product with a transposed `b`, packing would cost as much as the arithmetic. Both
// operands then run along the depth in memory, so `dot_tile` takes dot products of them in place.
#include "gemm.h"

#include <utility>
#include <vector>

#include "gemm_tiles.h"

namespace vrk::VRK_ISA {
namespace {

constexpr int kDotRows = kRegisters == 32 ? 6 : 3;
constexpr Index kFitsL1 = 6144;  // floats

// `ahead`, if given, is two later rows of `a`, which are fetched into L2 during the arithmetic.
template <int Rows, int Vectors, class Lanes>
VRK_INLINE void tile(Index depth, Matrix a, const float* b, Index b_stride, float* c,
                     Index c_stride, bool accumulate, Lanes lanes, const float* ahead = nullptr) {
  Vec total[Rows][Vectors] = {};
  if (depth >= 64) {
    VRK_UNROLL for (int i = 0; i < Rows; ++i)
        VRK_UNROLL for (int j = 0; j < Vectors * kLanes; j += 16)
            __builtin_prefetch(c + i * c_stride + j, 1);
  }
  for (; Rows == kTileRows && ahead && depth >= 16; depth -= 16, ahead += 16) {
    __builtin_prefetch(ahead, 0, 2);
    __builtin_prefetch(ahead + a.row_stride, 0, 2);
    add_steps(total, 16, a, b, b_stride, lanes);
  }
  add_steps(total, depth, a, b, b_stride, lanes);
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

// Multiplies the first kTileRows of `rows` rows, or all if they are fewer. Each tile prefetches two
// rows of the next strip.
template <int Rows = kTileRows>
__attribute__((noinline)) void strip(Index rows, Index n, Index depth, Matrix a, Panels b, float* c,
                                     Index c_stride, bool accumulate) {
  if constexpr (Rows > 1)
    if (rows < Rows) return strip<Rows - 1>(rows, n, depth, a, b, c, c_stride, accumulate);
  const float* panel = b.data;
  const Index fetched = a.column_stride == 1 && depth >= 64 ? std::min<Index>(rows, 2 * Rows) : 0;
  for (Index i = Rows; n >= kPanel; n -= kPanel, c += kPanel, panel += b.panel_stride, i += 2)
    tile<Rows, kTileVectors>(depth, a, panel, b.row_stride, c, c_stride, accumulate, AllLanes{},
                             i + 2 <= fetched ? a.from(i, 0).data : nullptr);
  for_lanes(n, [&](Index j, auto lanes) VRK_LAMBDA {
    tile<Rows, 1>(depth, a, panel + j, b.row_stride, c + j, c_stride, accumulate, lanes);
  });
}

void multiply_blocked(const Product& product) {
  static thread_local const KeptScratch packed_b(kBlockDepth * kBlockColumns);
  static thread_local const KeptScratch packed_a(kBlockDepth * kBlockRows);
  for (Index j = 0; j < product.n; j += kBlockColumns) {
    const Index n = std::min(kBlockColumns, product.n - j);
    for (Index at = 0; at < product.k; at += kBlockDepth) {
      const Index depth = std::min(kBlockDepth, product.k - at);
      const Matrix b = product.b.from(at, j);
      Panels panels{b.data, b.row_stride, kPanel};
      if (b.column_stride != 1 || (product.m > kTileRows && depth * b.row_stride > kFitsL1)) {
        pack_panels(b, depth, n, packed_b);
        panels = {packed_b, kPanel, depth * kPanel};
      }
      for (Index block = 0; block < product.m; block += kBlockRows) {
        const Index m = std::min(kBlockRows, product.m - block);
        const Matrix a = product.a.from(block, at);
        const bool pack_a = a.column_stride != 1 && depth * a.column_stride > kFitsL1;
        if (pack_a) pack_strips(a, m, depth, packed_a);
        for (Index i = 0; i < m; i += kTileRows) {
          const Matrix rows = pack_a ? Matrix{packed_a + i * depth, 1, kTileRows} : a.from(i, 0);
          strip(m - i, n, depth, rows, panels, product.c + (block + i) * product.c_stride + j,
                product.c_stride, product.accumulate || at > 0);
        }
      }
    }
  }
}

// Rows of `a` against four columns of a transposed `b`, as dot products. Returns how many rows.
// `ahead` is a line as long as the depth, which is fetched during the arithmetic.
template <int Rows = kDotRows>
Index dot_tile(const Product& product, Index i, Index j, const float* ahead) {
  if constexpr (Rows > 1)
    if (product.m - i < Rows) return dot_tile<Rows - 1>(product, i, j, ahead);
  const Index columns = std::min<Index>(4, product.n - j);
  const float *a = product.a.from(i, 0).data, *b[4];
  for (int c = 0; c < 4; ++c) b[c] = product.b.from(0, j + std::min<Index>(c, columns - 1)).data;
  Vec total[Rows][4] = {};
  for_lanes(product.k, [&, stride = product.a.row_stride](Index at, auto lanes) VRK_LAMBDA {
    __builtin_prefetch(ahead + at);
    Vec row[Rows];
    VRK_UNROLL for (int r = 0; r < Rows; ++r) row[r] = lanes.load(a + r * stride + at);
    VRK_UNROLL for (int c = 0; c < 4; ++c) {
      const Vec column = lanes.load(b[c] + at);
      VRK_UNROLL for (int r = 0; r < Rows; ++r) total[r][c] += row[r] * column;
    }
  });
  VRK_UNROLL for (int r = 0; r < Rows; ++r) {
    const Quad result = sums(total[r]);
    float* out = product.c + (i + r) * product.c_stride + j;
    if (columns == 4)
      store(out, product.accumulate ? load<Quad>(out) + result : result);
    else
      for (Index c = 0; c < columns; ++c)
        out[c] = product.accumulate ? out[c] + result[c] : result[c];
  }
  return Rows;
}

bool suits_dots(const Product& product) {
  if (product.a.column_stride != 1 || product.b.row_stride != 1) return false;
  // A short dot product spends its time on the final sum. A single row has no better way.
  return product.m == 1 || (product.k >= 4 * kLanes && std::min(product.m, product.n) <= 40);
}

void multiply_by_dots(const Product& product) {
  if (product.m <= product.n) {  // the long operand passes through once
    for (Index j = 0; j < product.n; j += 4)
      for (Index i = 0, tile = 0; i < product.m; ++tile) {
        const Index later = std::min(j + 4 + tile % 4, product.n - 1);
        i += dot_tile(product, i, j, product.b.from(0, later).data);
      }
  } else {
    for (Index i = 0, rows = product.m; i < product.m; i += rows)
      for (Index j = 0; j < product.n; j += 4) {
        const Index later = std::min(i + kDotRows + j / 4 % kDotRows, product.m - 1);
        rows = dot_tile(product, i, j, product.a.from(later, 0).data);
      }
  }
}

void multiply_no_depth(const Product& product) {
  for (Index i = 0; i < product.m && !product.accumulate; ++i)
    clear(product.c + i * product.c_stride, product.n);
}

using Method = void (*)(const Product&);

Method method_for(const Product& product) {
  if (product.k == 0) return multiply_no_depth;
  return suits_dots(product) ? multiply_by_dots : multiply_blocked;
}

// Rows and columns of the parts into which a product is cut: one for each thread. A large product
// gives each several, as far as that repeats little packing, so that a slow core takes fewer.
std::pair<Index, Index> task_size(const Product& product, Index threads) {
  constexpr Index kLeastRows = 5 * kBlockRows, kMostEach = 8;
  const Index narrowest = product.m > 64 ? 128 : 64;
  Index column_parts = std::clamp<Index>(product.n / narrowest, 1, threads);
  Index row_parts = ceil_div(threads, column_parts);
  if (threads > 1) {
    const Index across = std::clamp<Index>(product.n / column_parts / kBlockColumns, 1, kMostEach);
    column_parts *= across;
    row_parts *= std::clamp<Index>(product.m / row_parts / kLeastRows, 1, kMostEach / across);
  }
  return {round_up(ceil_div(product.m, row_parts), kTileRows),
          round_up(ceil_div(product.n, column_parts), kPanel)};
}

}  // namespace

// A transposed `b` is turned in squares of four by four, and its ragged edges one by one.
void pack_panels(Matrix b, Index depth, Index n, float* packed) {
  const auto at = [=](Index step, Index j) {
    return packed + (j / kPanel * depth + step) * kPanel + j % kPanel;
  };
  if (b.column_stride == 1) {
    for (Index step = 0; step < depth; ++step) {
      const float* row = b.data + step * b.row_stride;
      const float* ahead = b.data + std::min(step + 4, depth - 1) * b.row_stride;
      for_lanes(n, [&](Index j, auto lanes) VRK_LAMBDA {
        __builtin_prefetch(ahead + j);
        store(at(step, j), lanes.load(row + j));
      });
    }
    return;
  }
  const Index stride = b.column_stride, whole_n = n / 4 * 4, whole_depth = depth / 4 * 4;
  for (Index j = 0; j < whole_n; j += 4) {
    const float* in = b.data + j * stride;
    const float* ahead = b.data + std::min(j + 4, whole_n - 4) * stride;
    float* out = at(0, j);
    for (Index step = 0; step < whole_depth; step += 4) {
      Quad quads[4];
      __builtin_prefetch(ahead + (step / 4 % 4) * stride + step);
      VRK_UNROLL for (int i = 0; i < 4; ++i) quads[i] = load<Quad>(in + i * stride + step);
      transpose(quads[0], quads[1], quads[2], quads[3]);
      VRK_UNROLL for (int i = 0; i < 4; ++i) store(out + (step + i) * kPanel, quads[i]);
    }
  }
  for (Index j = 0; j < n; ++j)
    for (Index step = j < whole_n ? whole_depth : 0; step < depth; ++step)
      *at(step, j) = b.data[j * stride + step];
}

// A transposed `a` would touch a new cache line, often of one cache set, at each step of a tile.
void pack_strips(Matrix a, Index m, Index depth, float* packed) {
  for (Index step = 0; step < depth; ++step) {
    const float* in = a.data + step * a.column_stride;
    const float* ahead = a.data + std::min(step + 8, depth - 1) * a.column_stride;
    for (Index i = 0; i < m; i += 16) __builtin_prefetch(ahead + i);
    Index i = 0;
    for (; i + kTileRows <= m; i += kTileRows)
      std::memcpy(packed + i * depth + step * kTileRows, in + i, kTileRows * sizeof(float));
    for (Index row = i; row < m; ++row) packed[i * depth + step * kTileRows + row - i] = in[row];
  }
}

void multiply_panel(const Product& product) {
  const Panels panel{product.b.data, kPanel, 0};
  for (Index i = 0; i < product.m; i += kTileRows)
    strip(product.m - i, product.n, product.k, product.a.from(i, 0), panel,
          product.c + i * product.c_stride, product.c_stride, product.accumulate);
}

void multiply(const Product& product) { method_for(product)(product); }

void multiply(const Team& team, const Product* products, Index count) {
  double work = 0;
  for (Index i = 0; i < count; ++i)
    work += double(products[i].m + 8) * products[i].n * products[i].k / 8;
  const Index threads = team.threads_for(work);

  // Every product is cut for every thread, which balances products of unequal size. The method
  // is chosen before cutting, so that the bits do not depend on the number of threads.
  struct Block {
    Product product;
    Method method;
  };
  std::vector<Block> blocks;
  for (Index index = 0; index < count; ++index) {
    const Product& product = products[index];
    if (product.m == 0 || product.n == 0) continue;
    const auto [rows, columns] = task_size(product, threads);
    for (Index i = 0; i < product.m; i += rows)
      for (Index j = 0; j < product.n; j += columns)
        blocks.push_back(
            {{std::min(rows, product.m - i), std::min(columns, product.n - j), product.k,
              product.a.from(i, 0), product.b.from(0, j), product.c + i * product.c_stride + j,
              product.c_stride, product.accumulate},
             method_for(product)});
  }
  const auto tasks = static_cast<Index>(blocks.size());
  team.for_each(tasks, work / std::max<Index>(tasks, 1),
                [&](Index i) { blocks[i].method(blocks[i].product); });
}

}  // namespace vrk::VRK_ISA
