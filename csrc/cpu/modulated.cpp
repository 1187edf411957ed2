// With the weight cut into W_0, ..., W_C, the rows of one condition all meet the same matrix:
//
//   out = x W_0^T + sum (x * c_i) W_i^T = x F^T,   where F = W_0 + sum W_i * c_i, row by row.
//
// Folding F costs as much as C more rows, and then one product does the work of 1 + C.
// Backward has grad_x = grad_out F, and with G = grad_out^T x over one condition's rows,
//
//   grad_W_0 += G,   grad_W_i += G * c_i,   grad_c_i += the column sums of G * W_i.
//
// Neither F nor G is ever whole. F is made a panel at a time in L1, and G a tile at a time in
// registers. Tiles, strips and panels are those of gemm.cpp.
#include "modulated.h"

#include "gemm_tiles.h"

namespace vrk::VRK_ISA {
namespace {

constexpr Index kFoldedDepth = 4096 / kPanel;  // a panel of F takes half of L1
constexpr Index kFoldedColumns = 128;          // with one condition, the packed W fits L2
constexpr Index kSlab = 44 * kTileRows;        // rows of the weight in one task of backward
constexpr Index kTile = kTileRows * kPanel;

// body(first, count, condition) for each run of rows within [begin, end).
template <class Body>
VRK_INLINE void for_runs(const Modulated& layer, Index begin, Index end, Body body) {
  Index condition = begin / layer.run % layer.conds;
  for (Index stop = (begin / layer.run + 1) * layer.run; begin < end; stop += layer.run) {
    body(begin, std::min(stop, end) - begin, condition);
    begin = stop;
    condition = condition + 1 == layer.conds ? 0 : condition + 1;
  }
}

// The widest block of `n` columns, up to `most`, that leaves each of `tasks` threads one.
Index block_width(Index n, Index tasks, Index most) {
  return std::min(most, round_up(ceil_div(n, tasks), kPanel));
}

// folded = base + part * scale, for panels. `scale` runs along their depth, or else across them.
template <bool AlongDepth>
void fold_panel(const float* base, const float* part, const float* scale, Index depth, Index width,
                float* folded) {
  Vec across[kTileVectors] = {};
  if constexpr (!AlongDepth)
    for_lanes(width, [&](Index j, auto lanes) { across[j / kLanes] = lanes.load(scale + j); });
  for (Index step = 0; step < depth; ++step) {
    VRK_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      const Index at = step * kPanel + v * kLanes;
      const Vec factor = AlongDepth ? splat(scale[step]) : across[v];
      store(folded + at, load(base + at) + load(part + at) * factor);
    }
  }
}

// out = in F^T in forward, and otherwise in F. A task is a block of columns, for a range of rows.
template <bool Forward>
void multiply_folded(const Team& team, const Modulated& layer, const float* in, float* out,
                     bool accumulate) {
  const Index k = Forward ? layer.d : layer.e;
  const Index n = Forward ? layer.e : layer.d;
  const Index columns = block_width(n, team.threads, kFoldedColumns);
  const Index blocks = ceil_div(n, columns);
  const Index ranges = team.parts_for(blocks, layer.rows / kBlockRows);
  const Index range_rows = round_up(ceil_div(layer.rows, ranges), kTileRows);
  const Index part_size = kFoldedDepth * columns;
  team.run(blocks * ranges, double(range_rows) * columns * k / 8, [&](Tasks& tasks) {
    const Scratch<> parts((1 + layer.C) * part_size);
    const Scratch<> folded(kFoldedDepth * kPanel);
    if (n % kPanel) clear(parts, (1 + layer.C) * part_size);  // whole panels are folded
    for (Index task; tasks.next(task);) {
      const Index left = task / ranges * columns;
      const Index width = std::min(columns, n - left);
      const Index begin = task % ranges * range_rows;
      const Index end = std::min(layer.rows, begin + range_rows);
      for (Index at = 0; at < k; at += kFoldedDepth) {
        const Index depth = std::min(kFoldedDepth, k - at);
        for (Index i = 0; i <= layer.C; ++i) {
          const Matrix part = layer.weight.from(0, i * layer.d);
          pack_panels((Forward ? part.transposed() : part).from(at, left), depth, width,
                      parts + i * part_size);
        }
        for_runs(layer, begin, end, [&](Index first, Index count, Index condition) {
          for (Index j = 0; j < width; j += kPanel) {
            const Index panel_width = std::min(kPanel, width - j);
            const float* panel = parts + j * depth;
            const float* scale =
                layer.cond + condition * layer.C * layer.d + (Forward ? at : left + j);
            for (Index i = 0; i < layer.C; ++i)
              fold_panel<Forward>(i ? folded : panel, panel + (1 + i) * part_size,
                                  scale + i * layer.d, depth, panel_width, folded);
            const Matrix rows{in + first * k + at, k};
            multiply_panel({count, panel_width, depth, rows, Matrix{folded, kPanel},
                            out + first * n + left + j, n, accumulate || at > 0});
          }
        });
      }
    }
  });
}

// One thread's share of `backward_to_layer`. Whatever it packs is padded with zeros to whole tiles.
class LayerGradient {
 public:
  LayerGradient(const Modulated& layer, float* grad_weight, Index columns)
      : layer_(layer), grad_weight_(grad_weight), columns_(columns) {}

  // Rows from `top` and columns from `left` of each W_i. Adds to grad_cond[conds, C, d].
  void run(const float* x, const float* grad_out, Index top, Index left, float* grad_cond) {
    const Index bottom = std::min(layer_.e, top + kSlab);
    const Index width = std::min(columns_, layer_.d - left);
    for (Index at = 0; at < layer_.rows; at += kBlockDepth) {
      const Index depth = std::min(kBlockDepth, layer_.rows - at);
      if (width % kPanel) clear(panels_, depth * columns_);
      pack_panels({x + at * layer_.d + left, layer_.d}, depth, width, panels_);
      pack_conditions(at, depth, left, width);
      for (Index block = top; block < bottom; block += kBlockRows) {
        const Index m = std::min(kBlockRows, bottom - block);
        if (m % kTileRows) clear(strips_ + m / kTileRows * kTileRows * depth, kTileRows * depth);
        pack_strips({grad_out + at * layer_.e + block, 1, layer_.e}, m, depth, strips_);
        for (Index i = 0; i < m; i += kTileRows)
          for (Index j = 0; j < width; j += kPanel) {
            const Place place{block + i, left + j, std::min<Index>(kTileRows, m - i),
                              std::min(kPanel, width - j)};
            load_weights(place);
            add_runs(strips_ + i * depth, panels_ + j * depth, j);
            if (grad_weight_) store_gradients(place, at > 0);
          }
      }
      Index slot = 0;
      for_runs(layer_, at, at + depth, [&](Index, Index, Index condition) {
        for (Index i = 0; i < layer_.C; ++i, ++slot)
          add_scaled(grad_cond + (condition * layer_.C + i) * layer_.d + left,
                     grad_scales_ + slot * columns_, 1, width);
      });
    }
  }

 private:
  struct Place {
    Index top, left, height, width;
  };
  static constexpr Index kMostRuns = kBlockDepth / Modulated::kShortestRun + 2;

  const Modulated& layer_;
  float* const grad_weight_;
  const Index columns_;
  const Scratch<> panels_{kBlockDepth * columns_};
  const Scratch<> strips_{kBlockDepth * kBlockRows};
  // Of the runs within a block of depth: [run][C][columns].
  const Scratch<> scales_{kMostRuns * layer_.C * columns_};
  const Scratch<> grad_scales_{kMostRuns * layer_.C * columns_};
  Index run_lengths_[kMostRuns];
  Index runs_ = 0;
  // One tile of W_1 to W_C, and of the gradients of W_0 to W_C.
  const Scratch<> weights_{layer_.C * kTile};
  const Scratch<> gradients_{(1 + layer_.C) * kTile};

  void pack_conditions(Index at, Index depth, Index left, Index width) {
    runs_ = 0;
    for_runs(layer_, at, at + depth, [&](Index, Index count, Index condition) {
      float* scales = scales_ + runs_ * layer_.C * columns_;
      clear(scales, layer_.C * columns_);
      for (Index i = 0; i < layer_.C; ++i)
        std::copy_n(layer_.cond + (condition * layer_.C + i) * layer_.d + left, width,
                    scales + i * columns_);
      run_lengths_[runs_++] = count;
    });
    clear(grad_scales_, runs_ * layer_.C * columns_);
  }

  Index offset(Place place, Index part, Index row) const {
    return (place.top + row) * layer_.weight.row_stride + part * layer_.d + place.left;
  }

  // Also asks for the memory that this tile's end and the next tile's start will touch.
  void load_weights(Place place) {
    if (place.height * place.width < kTile) clear(weights_, layer_.C * kTile);
    for (Index part = 0; part <= layer_.C; ++part)
      for (Index row = 0; row < place.height; ++row) {
        const Index at = offset(place, part, row);
        for_lanes(place.width, [&](Index j, auto lanes) VRK_LAMBDA {
          if (grad_weight_) __builtin_prefetch(grad_weight_ + at + j, 1);
          if (part == 0) return;
          __builtin_prefetch(layer_.weight.data + at + j + kPanel);
          store(weights_ + (part - 1) * kTile + row * kPanel + j,
                lanes.load(layer_.weight.data + at + j));
        });
      }
  }

  // Makes each run's tile of G, and adds it to the three kinds of gradient.
  void add_runs(const float* strip, const float* panel, Index column) {
    const Index C = layer_.C, columns = columns_;
    float* const gradients = gradients_;
    const float* const weights = weights_;
    const float* scale = scales_ + column;
    float* grad_scale = grad_scales_ + column;
    Matrix rows{strip, 1, kTileRows};
    clear(gradients, (1 + C) * kTile);
    for (Index run = 0; run < runs_; ++run) {
      Vec total[kTileRows][kTileVectors] = {};
      add_steps(total, run_lengths_[run], rows, panel, kPanel, AllLanes{});
      for (Index part = 0; part < C; ++part, scale += columns, grad_scale += columns) {
        VRK_UNROLL for (int v = 0; v < kTileVectors; ++v) {
          const Vec factor = load(scale + v * kLanes);
          Vec column_sum = load(grad_scale + v * kLanes);
          VRK_UNROLL for (int i = 0; i < kTileRows; ++i) {
            const Index at = part * kTile + i * kPanel + v * kLanes;
            column_sum += total[i][v] * load(weights + at);
            AllLanes{}.add(gradients + kTile + at, total[i][v] * factor);
          }
          store(grad_scale + v * kLanes, column_sum);
        }
      }
      VRK_UNROLL for (int i = 0; i < kTileRows; ++i) {
        VRK_UNROLL for (int v = 0; v < kTileVectors; ++v) AllLanes{}.add(
            gradients + i * kPanel + v * kLanes, total[i][v]);
      }
    }
  }

  void store_gradients(Place place, bool accumulate) {
    for (Index part = 0; part <= layer_.C; ++part)
      for (Index row = 0; row < place.height; ++row) {
        float* out = grad_weight_ + offset(place, part, row);
        const float* in = gradients_ + part * kTile + row * kPanel;
        for_lanes(place.width, [=](Index j, auto lanes) VRK_LAMBDA {
          lanes.store(out + j, accumulate ? lanes.load(out + j) + load(in + j) : load(in + j));
        });
      }
  }
};

}  // namespace

void Modulated::forward(const Team& team, const float* x, float* out) const {
  multiply_folded<true>(team, *this, x, out, false);
}

void Modulated::backward_to_rows(const Team& team, const float* grad_out, float* grad_x,
                                 bool accumulate) const {
  multiply_folded<false>(team, *this, grad_out, grad_x, accumulate);
}

// Each slab has a grad_cond of its own, so the order of the sums does not depend on the threads.
void Modulated::backward_to_layer(const Team& team, const float* x, const float* grad_out,
                                  float* grad_weight, float* grad_cond) const {
  const Index slabs = ceil_div(e, kSlab);
  const Index columns = block_width(d, ceil_div(team.threads, slabs), kBlockColumns);
  const Index cond_size = conds * C * d;
  const Scratch<> by_slab(slabs * cond_size);
  clear(by_slab, slabs * cond_size);
  const double work = double(rows) * std::min(e, kSlab) * columns / 8;
  team.run(slabs * ceil_div(d, columns), work, [&](Tasks& tasks) {
    LayerGradient gradient(*this, grad_weight, columns);
    for (Index task; tasks.next(task);) {
      const Index slab = task % slabs;
      gradient.run(x, grad_out, slab * kSlab, task / slabs * columns, by_slab + slab * cond_size);
    }
  });
  for (Index slab = 0; slab < slabs; ++slab)
    add_scaled(grad_cond, by_slab + slab * cond_size, 1, cond_size);
}

}  // namespace vrk::VRK_ISA
