// The core of additive attention, where t is a head, and of soft paths, where it is a step:
//   scores[b, t, i, j] = weight[t] . act(source[b, t, i] + target[b, t, j] + extra[i, j]),
//   extra[i, j] = edge_weight[t] edges[b, i, j].
// Hidden units live only in registers, or with edge features in one L1-sized block. Masked pairs
// are skipped: their scores are left unwritten, and those scores' gradients unread. With `packed`,
// a row holds its unmasked pairs first, and not at their targets' places.
#include "gemm.h"
#include "pair_list.h"
#include "pair_tiles.h"
#include "stored.h"

namespace vrk::VRK_ISA {
namespace {

constexpr Index kSlice = 128;       // hidden units at a time: the targets' rows then stay near L1
constexpr Index kEdgeBlock = 4096;  // floats

struct Pairs {
  const Call& call;
  const Team team{call};
  const Index B = call.dim("source", 0), T = call.dim("source", 1), N = call.dim("source", 2);
  const Index S = call.dim("target", 2), h = call.dim("source", 3);
  const Index E = call.has("edges") ? call.dim("edges", 3) : 0;
  const bool relu = call.integer("relu");
  const bool packed = call.integer("packed");
  const float negative_slope = static_cast<float>(call.real("negative_slope"));
  const Stored source{call, "source", {B, T, N, h}}, target{call, "target", {B, T, S, h}};
  const Stored weight{call, "weight", {T, h}};
  const float* edges = call.optional_floats("edges", {B, N, S, E});
  const Stored edge_weight{call, "edge_weight", {T, E, h}, !E};  // transposed
  const PairMasks masks{N, S, call.optional_mask("source_mask", {B, N}),
                        call.optional_mask("target_mask", {B, S}),
                        call.optional_mask("edge_mask", {B, N, S})};
  const Index slices = std::max<Index>(1, ceil_div(h, kSlice));
  const Index widest = round_up(std::clamp<Index>(h, 1, kSlice), kPairWidth);
};

// Some of a tile's sources, as positions in its list, and their pairs.
struct Block {
  Index top, end, first_pair, pairs;
};

// One thread's squeezed and padded copy of a slice of one graph's step.
struct Tile {
  const Pairs& p;
  const Index most_pairs = p.E ? std::max(p.S, kEdgeBlock / p.widest) : 0;
  PairList list{p.masks};
  const Scratch<> a{p.N * p.widest}, b{p.S * p.widest}, w{p.widest};
  const Scratch<> features{p.E ? p.N * p.S * p.E : 0}, projection{p.E * p.widest};
  const Scratch<> extra{most_pairs * p.widest};
  Index units = 0, width = 0;  // of this slice, and padded
  bool factored = false;

  void select(Index sample, Index top, Index end) {
    list.select(sample, top, end);
    if (!p.E) return;
    float* out = features;
    for_pairs(0, list.n, [&](Index pair) VRK_LAMBDA {
      const float* in = p.edges + (sample * p.N * p.S + pair) * p.E;
      for (Index e = 0; e < p.E; ++e) *out++ = in[e];
    });
  }

  // body(the pair's offset in [N, S]) for each pair of the listed sources from `top` to `end`.
  template <class Body>
  VRK_INLINE void for_pairs(Index top, Index end, Body body) const {
    list.visit([&](auto columns_of) VRK_LAMBDA {
      for (Index i = top; i < end; ++i) {
        const Index row = list.sources[i];
        const auto columns = columns_of(row);
        for (Index j = 0; j < columns.count; ++j) body(row * p.S + list.targets[columns[j]]);
      }
    });
  }

  void fetch(Index sample, Index step, Index first_unit) {
    units = std::min(kSlice, p.h - first_unit);
    width = round_up(units, kPairWidth);
    const Index group = sample * p.T + step;
    const float reach =
        copy_rows(p.source, group * p.N * p.h + first_unit, list.sources, list.n, a) +
        copy_rows(p.target, group * p.S * p.h + first_unit, list.targets, list.s, b);
    copy_row(p.weight, step * p.h + first_unit, w);
    for (Index e = 0; e < p.E; ++e)
      copy_row(p.edge_weight, (step * p.E + e) * p.h + first_unit, projection + e * width);
    factored = !p.relu && !p.E && reach <= FactoredTanh::kLargestSum &&
               reach >= FactoredTanh::kSmallestSum;
    if (factored) exponentiate(a, list.n * width), exponentiate(b, list.s * width);
  }

  // body(form, has_extra, columns_of, block), with `extra` filled for the block.
  template <class Body>
  void for_blocks(Body body) const {
    list.visit([&](auto columns_of) {
      if (!p.E) {
        const Block all{0, list.n, 0, list.count};
        if (factored) return body(FactoredTanh{}, std::false_type{}, columns_of, all);
        if (!p.relu) return body(Tanh{}, std::false_type{}, columns_of, all);
        if (p.negative_slope == 0) return body(Relu{}, std::false_type{}, columns_of, all);
        return body(LeakyRelu{p.negative_slope}, std::false_type{}, columns_of, all);
      }
      if (p.negative_slope != 0) reject("negative_slope", "must be zero with edge features");
      for (Block block{}; block.end < list.n;) {
        block = block_from(block.end);
        project_edges(block);
        if (p.relu)
          body(Relu{}, std::true_type{}, columns_of, block);
        else
          body(Tanh{}, std::true_type{}, columns_of, block);
      }
    });
  }

  // As many sources as `extra` has room for.
  Block block_from(Index top) const {
    const Index first_pair = list.first(list.sources[top]);
    const auto pairs_through = [&](Index i) {
      return list.first(list.sources[i] + 1) - first_pair;
    };
    Index end = top + 1;
    while (end < list.n && pairs_through(end) * p.widest <= kEdgeBlock) ++end;
    return {top, end, first_pair, pairs_through(end - 1)};
  }

  void project_edges(Block block) const {
    const Matrix edges{features + block.first_pair * p.E, p.E};
    multiply({block.pairs, width, p.E, edges, {projection, width}, extra, width});
    // An infinite feature times the projection's padding is NaN, which would reach the score.
    for (Index pair = 0; pair < block.pairs && units < width; ++pair)
      clear(extra + pair * width + units, width - units);
  }

  float* extra_of(Block block, Index row) const {
    return extra + (list.first(row) - block.first_pair) * width;
  }

  // Returns the largest magnitudes.
  VRK_INLINE Vec copy_row(const Stored& in, Index at, float* out) const {
    Vec top{};
    if (units < width) store(out + width - kLanes, Vec{});
    in.read(at, units, [&](Index u, Vec v, auto) VRK_LAMBDA {
      store(out + u, v);
      top = at_least(top, magnitude(v));
    });
    return top;
  }

  float copy_rows(const Stored& in, Index at, const Index* kept, Index count, float* out) const {
    Vec top{};
    for (Index i = 0; i < count; ++i) {
      const Index ahead = at + kept[std::min(i + 4, count - 1)] * p.h;
      for (Index u = 0; u < units; u += 16) __builtin_prefetch(in.address(ahead + u));
      top = at_least(top, copy_row(in, at + kept[i] * p.h, out + i * width));
    }
    return largest(top);
  }

  static void exponentiate(float* values, Index count) {
    for (Index i = 0; i < count; i += kLanes)
      store(values + i, exponential(2.f * load(values + i)).value());
  }
};

// One thread's gradients for a Tile.
struct TileGradient {
  const Pairs& p;
  Tile tile{p};
  const Scratch<> scores{p.N * p.S}, a{p.N * p.widest}, b{p.S * p.widest}, w{p.widest};
  const Scratch<> projection{p.E * p.widest}, weighted{p.E * p.widest},
      features{tile.most_pairs * p.E};
  float score_total = 0;

  void read(const float* grad_scores) {
    const PairList& list = tile.list;
    float* out = scores;
    if (list.count == p.N * p.S) {
      std::copy_n(grad_scores, list.count, out);
    } else if (p.packed) {
      for (Index row = 0; row < p.N; ++row)
        out = std::copy_n(grad_scores + row * p.S, list.first(row + 1) - list.first(row), out);
    } else {
      tile.for_pairs(0, list.n, [&](Index pair) VRK_LAMBDA { *out++ = grad_scores[pair]; });
    }
    if (p.relu || p.E) return;  // only the factored form needs the total
    double total = 0;
    for (Index i = 0; i < list.n; ++i) {
      const Index first = list.first(list.sources[i]), end = list.first(list.sources[i] + 1);
      Vec row{};
      for_lanes(end - first,
                [&](Index j, auto lanes) VRK_LAMBDA { row += lanes.load(scores + first + j); });
      total += sum(row);
    }
    score_total = static_cast<float>(total);
  }

  // Adds to `grad_edges`, which is [N, S, E] or null.
  void derive(float* grad_edges) const {
    const Tile& t = tile;
    const Index width = t.width;
    clear(b, t.list.s * width), clear(w, width), clear(projection, p.E * width);
    for (Index e = 0; e < p.E && grad_edges; ++e)
      for (Index u = 0; u < width; ++u)
        weighted[e * width + u] = t.projection[e * width + u] * t.w[u];
    t.for_blocks([&](auto form, auto has_extra, auto columns_of, Block block) {
      for (Index u = 0; u < width; u += kPairWidth)
        for (Index i = block.top; i < block.end; ++i) {
          const Index row = t.list.sources[i];
          derive_row<decltype(has_extra)::value>(
              form, t.a + i * width + u, t.b + u, has_extra ? t.extra_of(block, row) + u : nullptr,
              scores + t.list.first(row), columns_of(row), width, a + i * width + u, b + u, w + u);
        }
      if (has_extra) derive_edges(block, grad_edges);
    });
  }

  void derive_edges(Block block, float* grad_edges) const {
    const Index width = tile.width;
    const Matrix edges{tile.features + block.first_pair * p.E, p.E}, slopes{tile.extra, width};
    multiply({p.E, width, block.pairs, edges.transposed(), slopes, projection, width, true});
    if (!grad_edges) return;
    multiply(
        {block.pairs, p.E, width, slopes, Matrix{weighted, width}.transposed(), features, p.E});
    const float* in = features;
    tile.for_pairs(block.top, block.end, [&](Index pair) VRK_LAMBDA {
      add_scaled(grad_edges + pair * p.E, in, 1, p.E);
      in += p.E;
    });
  }

  // Applies the factor w, and writes zeros for the masked rows.
  void write_rows(const float* squeezed, const Index* kept, Index count, Index rows,
                  const Stored& out, Index at) const {
    const float scale = tile.factored ? 4 : 1, *weight = tile.w;
    for (Index row = 0, i = 0; row < rows; ++row, at += p.h) {
      if (i == count || kept[i] != row) {
        out.clear(at, tile.units);
        continue;
      }
      const float* in = squeezed + i++ * tile.width;
      out.write(at, tile.units, [=](Index u, auto) VRK_LAMBDA {
        return load(in + u) * (load(weight + u) * scale);
      });
    }
  }

  void add_weights(float* grad_weight, float* grad_edge_weight) const {
    for_lanes(tile.units, [&](Index u, auto lanes) VRK_LAMBDA {
      lanes.add(grad_weight + u, tile.factored ? score_total - 2.f * load(w + u) : load(w + u));
      for (Index e = 0; e < p.E; ++e)
        lanes.add(grad_edge_weight + e * p.h + u,
                  load(projection + e * tile.width + u) * load(tile.w + u));
    });
  }
};

}  // namespace

void pair_scores_forward(const Call& call) {
  const Pairs p{call};
  float* scores = call.floats("scores", {p.B, p.T, p.N, p.S});
  // The choice of form looks at a whole part, so parts must not depend on the number of threads.
  const Index rows = p.B * p.T < 16 ? 32 : 256, parts = ceil_div(p.N, rows);
  const double work = double(std::min(rows, p.N)) * p.S * p.h * (1 + p.E / 2);
  p.team.run(p.B * parts * p.T, work, [&](Tasks& tasks) {
    Tile t{p};
    const Scratch<> row(round_up(p.S, 4));
    for (Index task, selected = -1; tasks.next(task);) {
      const Index part = task / p.T, step = task % p.T, sample = part / parts,
                  top = part % parts * rows;
      if (part != selected) t.select(sample, top, std::min(p.N, top + rows));
      selected = part;
      for (Index slice = 0; slice < p.slices; ++slice) {
        t.fetch(sample, step, slice * kSlice);
        Vec weights{};
        for (Index u = 0; u < t.width; u += kLanes) weights += load(t.w + u);
        const float offset = t.factored ? sum(weights) : 0, scale = t.factored ? -2 : 1;
        float* step_scores = scores + (sample * p.T + step) * p.N * p.S;
        t.for_blocks([&](auto form, auto has_extra, auto columns_of, Block block) {
          for (Index i = block.top; i < block.end; ++i) {
            const Index source = t.list.sources[i];
            const auto columns = columns_of(source);
            score_row<decltype(has_extra)::value>(form, t.a + i * t.width, t.b,
                                                  has_extra ? t.extra_of(block, source) : nullptr,
                                                  t.w, columns, t.width, row);
            float* out = step_scores + source * p.S;
            const auto add = [&](Index target, float total) VRK_LAMBDA {
              out[target] = (slice ? out[target] : 0) + (offset + scale * total);
            };
            if (p.packed || columns.count == p.S)
              for (Index j = 0; j < columns.count; ++j) add(j, row[j]);
            else
              for (Index j = 0; j < columns.count; ++j) add(t.list.targets[columns[j]], row[j]);
          }
        });
      }
    }
  });
}

// The weights' gradients come as partial sums over `chunks` runs of samples, and that of the
// edges over a few runs of steps. They must start at zero, and the caller adds them up.
void pair_scores_backward(const Call& call) {
  const Pairs p{call};
  const Index chunks = call.dim("grad_weight", 0);
  const float* grad_scores = call.floats("grad_scores", {p.B, p.T, p.N, p.S});
  const Stored grad_source{call, "grad_source", {p.B, p.T, p.N, p.h}};
  const Stored grad_target{call, "grad_target", {p.B, p.T, p.S, p.h}};
  float* grad_weight = call.floats("grad_weight", {chunks, p.T, p.h});
  float* grad_edge_weight =
      p.E ? call.floats("grad_edge_weight", {chunks, p.T, p.E, p.h}) : nullptr;
  const Index edge_runs = call.has("grad_edges") ? call.dim("grad_edges", 0) : 0;
  float* grad_edges = call.optional_floats("grad_edges", {edge_runs, p.B, p.N, p.S, p.E});
  // A task lists a sample's pairs once for a run of steps, so runs are long if there are tasks
  // enough. Steps and slices are independent, except that all add to the edges' gradient.
  const Index runs = grad_edges ? edge_runs : chunks >= 8 * p.team.threads ? 1 : p.T;
  const Index parts = grad_edges ? 1 : p.team.parts_for(chunks * runs, p.slices);
  const Index count = chunks * runs * parts;
  const double work = 2.0 * p.B * p.T * p.N * p.S * p.h * (1 + p.E / 2);
  p.team.run(count, work / std::max<Index>(count, 1), [&](Tasks& tasks) {
    TileGradient g{p};
    const PairList& list = g.tile.list;
    for (Index task; tasks.next(task);) {
      const Index chunk = task / parts / runs, run = task / parts % runs;
      for (Index sample = chunk * p.B / chunks; sample < (chunk + 1) * p.B / chunks; ++sample) {
        g.tile.select(sample, 0, p.N);
        for (Index step = run * p.T / runs; step < (run + 1) * p.T / runs; ++step) {
          const Index group = sample * p.T + step, partial = chunk * p.T + step;
          g.read(grad_scores + group * p.N * p.S);
          for (Index slice = task % parts; slice < p.slices; slice += parts) {
            const Index unit = slice * kSlice;
            g.tile.fetch(sample, step, unit);
            g.derive(advance(grad_edges, (run * p.B + sample) * p.N * p.S * p.E));
            g.write_rows(g.a, list.sources, list.n, p.N, grad_source, group * p.N * p.h + unit);
            g.write_rows(g.b, list.targets, list.s, p.S, grad_target, group * p.S * p.h + unit);
            g.add_weights(grad_weight + partial * p.h + unit,
                          advance(grad_edge_weight, partial * p.E * p.h + unit));
          }
        }
      }
    }
  });
}

}  // namespace vrk::VRK_ISA
