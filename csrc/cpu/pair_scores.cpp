// The core of additive attention, where t is a head, and of soft paths, where it is a step:
//   scores[b, t, i, j] = weight[t] . act(source[b, t, i] + target[b, t, j] + extra[i, j]),
//   extra[i, j] = edge_weight[t] edges[b, i, j].
// Hidden units live only in registers, or with edge features in one L1-sized block. Masked pairs
// are skipped: their scores are zero, and those scores' gradients unread. With `packed`,
// a row holds its unmasked pairs first, and not at their targets' places.
#include "gemm.h"
#include "pair_list.h"
#include "pair_tiles.h"
#include "stored.h"

namespace vrk::VRK_ISA {
namespace {

constexpr Index kSlice = 128;  // hidden units at a time: the targets' rows then stay near L1
constexpr Index kChunks = 64;  // fixed, so that the bits do not depend on the number of threads
constexpr Index kEdgeBlock = 4096;  // floats

// Of `count` matrices [rows, columns].
void transpose_each(const float* in, Index count, Index rows, Index columns, float* out) {
  for (Index matrix = 0; matrix < count; ++matrix, out += rows * columns)
    for (Index i = 0; i < rows; ++i)
      for (Index j = 0; j < columns; ++j) out[j * rows + i] = *in++;
}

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
  const float* edge_weight = E ? call.floats("edge_weight", {T, h, E}) : nullptr;
  const PairMasks masks{N, S, call.optional_mask("source_mask", {B, N}),
                        call.optional_mask("target_mask", {B, S}),
                        call.optional_mask("edge_mask", {B, N, S})};
  const Index slices = std::max<Index>(1, ceil_div(h, kSlice));
  const Index widest = round_up(std::clamp<Index>(h, 1, kSlice), kPairWidth);
  const Scratch<> projection{T * E * h};  // edge_weight as [T, E, h]

  explicit Pairs(const Call& arguments) : call(arguments) {
    transpose_each(edge_weight, T, h, E, projection);
  }
};

// Some of a tile's sources, as positions in its list, and their pairs.
struct Block {
  Index top, end, first_pair, pairs;
};

// One thread's squeezed and padded copy of a slice of one graph's step.
struct Tile {
  const Pairs& problem;
  const Index most_pairs = problem.E ? std::max(problem.S, kEdgeBlock / problem.widest) : 0;
  PairList list{problem.masks};
  // Rows of `width` floats: the sources, the targets, and the weight.
  const Scratch<> a{problem.N * problem.widest}, b{problem.S * problem.widest}, w{problem.widest};
  const Scratch<> features{problem.E ? problem.N * problem.S * problem.E : 0},
      projection{problem.E * problem.widest};
  const Scratch<> extra{most_pairs * problem.widest};
  Index units = 0, width = 0;  // of this slice, and padded
  bool factored = false;
  Index next_sources = 0, next_targets = 0;  // where the likely next slice begins

  void select(Index sample, Index top, Index end) {
    list.select(sample, top, end);
    if (!problem.E) return;
    float* out = features;
    for_pairs(0, list.n, [&](Index pair) VRK_LAMBDA {
      const float* in = problem.edges + (sample * problem.N * problem.S + pair) * problem.E;
      for (Index e = 0; e < problem.E; ++e) *out++ = in[e];
    });
  }

  // body(the pair's offset in [N, S]) for each pair of the listed sources from `top` to `end`.
  template <class Body>
  VRK_INLINE void for_pairs(Index top, Index end, Body body) const {
    list.visit([&](auto columns_of) VRK_LAMBDA {
      for (Index i = top; i < end; ++i) {
        const Index row = list.sources[i];
        const auto columns = columns_of(row);
        for (Index j = 0; j < columns.count; ++j) body(row * problem.S + list.targets[columns[j]]);
      }
    });
  }

  void fetch(Index sample, Index step, Index first_unit) {
    units = std::min(kSlice, problem.h - first_unit);
    width = round_up(units, kPairWidth);
    const Index group = sample * problem.T + step;
    const float reach = copy_rows(problem.source, group * problem.N * problem.h + first_unit,
                                  list.sources, list.n, a) +
                        copy_rows(problem.target, group * problem.S * problem.h + first_unit,
                                  list.targets, list.s, b);
    const bool last_slice = first_unit + units == problem.h;
    const Index next_group = std::min(group + last_slice, problem.B * problem.T - 1);
    const Index next_unit = last_slice ? 0 : first_unit + units;
    next_sources = next_group * problem.N * problem.h + next_unit;
    next_targets = next_group * problem.S * problem.h + next_unit;
    copy_row(problem.weight, step * problem.h + first_unit, w);
    for (Index e = 0; e < problem.E; ++e) {
      const float* row = problem.projection + (step * problem.E + e) * problem.h + first_unit;
      for_lanes(units, [&](Index u, auto lanes)
                           VRK_LAMBDA { store(projection + e * width + u, lanes.load(row + u)); });
      clear(projection + e * width + units, width - units);
    }
    factored = !problem.relu && !problem.E && reach <= FactoredTanh::kLargestSum &&
               reach >= FactoredTanh::kSmallestSum;
    if (factored) exponentiate(a, list.n * width), exponentiate(b, list.s * width);
  }

  // Spread over a slice's arithmetic, this hides the wait for the next slice's rows. Source i asks
  // for one cache line of its own row, and of its share of the targets'.
  VRK_INLINE void prefetch_next(Index i, Index unit) const {
    __builtin_prefetch(problem.source.address(next_sources + list.sources[i] * problem.h + unit), 0,
                       2);
    for (Index j = i; j < list.s; j += list.n)
      __builtin_prefetch(problem.target.address(next_targets + list.targets[j] * problem.h + unit),
                         0, 2);
  }

  // body(form, has_extra, columns_of, block), with `extra` filled for the block.
  template <class Body>
  void for_blocks(Body body) const {
    list.visit([&](auto columns_of) {
      if (!problem.E) {
        const Block all{0, list.n, 0, list.count};
        if (factored) return body(FactoredTanh{}, std::false_type{}, columns_of, all);
        if (!problem.relu) return body(Tanh{}, std::false_type{}, columns_of, all);
        if (problem.negative_slope == 0) return body(Relu{}, std::false_type{}, columns_of, all);
        return body(LeakyRelu{problem.negative_slope}, std::false_type{}, columns_of, all);
      }
      for (Block block{}; block.end < list.n;) {
        block = block_from(block.end);
        project_edges(block);
        if (problem.negative_slope != 0)
          body(LeakyRelu{problem.negative_slope}, std::true_type{}, columns_of, block);
        else if (problem.relu)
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
    while (end < list.n && pairs_through(end) * problem.widest <= kEdgeBlock) ++end;
    return {top, end, first_pair, pairs_through(end - 1)};
  }

  void project_edges(Block block) const {
    const Matrix edges{features + block.first_pair * problem.E, problem.E};
    multiply({block.pairs, width, problem.E, edges, {projection, width}, extra, width});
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
      const Index ahead = at + kept[std::min(i + 4, count - 1)] * problem.h;
      for (Index u = 0; u < units; u += 16) __builtin_prefetch(in.address(ahead + u));
      top = at_least(top, copy_row(in, at + kept[i] * problem.h, out + i * width));
    }
    return largest(top);
  }

  static void exponentiate(float* values, Index count) {
    for (Index i = 0; i < count; i += kLanes)
      store(values + i, exponential(2.f * load(values + i)).value());
  }
};

// One thread's gradients for a Tile, each under the name that its operand has there.
struct TileGradient {
  const Pairs& problem;
  Tile tile{problem};
  const Scratch<> scores{problem.N * problem.S}, a{problem.N * problem.widest},
      b{problem.S * problem.widest}, w{problem.widest};
  const Scratch<> projection{problem.E * problem.widest}, weighted{problem.E * problem.widest},
      features{tile.most_pairs * problem.E};
  float score_total = 0;

  void read(const float* grad_scores) {
    const PairList& list = tile.list;
    float* out = scores;
    if (list.count == problem.N * problem.S) {
      std::copy_n(grad_scores, list.count, out);
    } else if (problem.packed) {
      for (Index row = 0; row < problem.N; ++row)
        out =
            std::copy_n(grad_scores + row * problem.S, list.first(row + 1) - list.first(row), out);
    } else {
      tile.for_pairs(0, list.n, [&](Index pair) VRK_LAMBDA { *out++ = grad_scores[pair]; });
    }
    if (problem.relu || problem.E) return;  // only the factored form needs the total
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
    const Index width = tile.width;
    clear(b, tile.list.s * width), clear(w, width), clear(projection, problem.E * width);
    for (Index e = 0; e < problem.E && grad_edges; ++e)
      for (Index u = 0; u < width; ++u)
        weighted[e * width + u] = tile.projection[e * width + u] * tile.w[u];
    tile.for_blocks([&](auto form, auto has_extra, auto columns_of, Block block) {
      for (Index u = 0; u < width; u += kPairWidth)
        for (Index i = block.top; i < block.end; ++i) {
          const Index row = tile.list.sources[i];
          tile.prefetch_next(i, u);
          derive_row<decltype(has_extra)::value>(
              form, tile.a + i * width + u, tile.b + u,
              has_extra ? tile.extra_of(block, row) + u : nullptr, scores + tile.list.first(row),
              columns_of(row), width, a + i * width + u, b + u, w + u);
        }
      if (has_extra) derive_edges(block, grad_edges);
    });
  }

  void derive_edges(Block block, float* grad_edges) const {
    const Index width = tile.width;
    const Matrix edges{tile.features + block.first_pair * problem.E, problem.E},
        slopes{tile.extra, width};
    multiply({problem.E, width, block.pairs, edges.transposed(), slopes, projection, width, true});
    if (!grad_edges) return;
    multiply({block.pairs, problem.E, width, slopes, Matrix{weighted, width}.transposed(), features,
              problem.E});
    const float* in = features;
    tile.for_pairs(block.top, block.end, [&](Index pair) VRK_LAMBDA {
      add_scaled(grad_edges + pair * problem.E, in, 1, problem.E);
      in += problem.E;
    });
  }

  // Applies the factor w, and writes zeros for the masked rows.
  void write_rows(const float* squeezed, const Index* kept, Index count, Index rows,
                  const Stored& out, Index at) const {
    const float scale = tile.factored ? 4 : 1, *weight = tile.w;
    for (Index row = 0, i = 0; row < rows; ++row, at += problem.h) {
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

  void add_weights(float* grad_weight, float* grad_edge_weight, bool first) const {
    if (first) clear(grad_weight, tile.units);
    for (Index e = 0; e < problem.E && first; ++e)
      clear(grad_edge_weight + e * problem.h, tile.units);
    for_lanes(tile.units, [&](Index u, auto lanes) VRK_LAMBDA {
      lanes.add(grad_weight + u, tile.factored ? score_total - 2.f * load(w + u) : load(w + u));
      for (Index e = 0; e < problem.E; ++e)
        lanes.add(grad_edge_weight + e * problem.h + u,
                  load(projection + e * tile.width + u) * load(tile.w + u));
    });
  }
};

}  // namespace

void pair_scores_forward(const Call& call) {
  const Pairs problem{call};
  float* scores = call.floats("scores", {problem.B, problem.T, problem.N, problem.S});
  call.prefer_huge_pages({"scores"});
  // A task is one step of a part, which is up to `rows` of a sample's sources. The form of tanh is
  // chosen for a whole part, so parts must not depend on the number of threads, or the bits would.
  const Index rows = problem.B * problem.T < 16 ? 32 : 256, parts = ceil_div(problem.N, rows);
  const double work =
      double(std::min(rows, problem.N)) * problem.S * problem.h * (1 + problem.E / 2);
  problem.team.run(problem.B * parts * problem.T, work, [&](Tasks& tasks) {
    Tile tile{problem};
    const Scratch<> row(round_up(problem.S, 4));
    for (Index task, selected = -1; tasks.next(task);) {
      const Index part = task / problem.T, step = task % problem.T, sample = part / parts,
                  top = part % parts * rows;
      if (part != selected) tile.select(sample, top, std::min(problem.N, top + rows));
      selected = part;
      float* step_scores = scores + (sample * problem.T + step) * problem.N * problem.S;
      const Index all_pairs = std::min(rows, problem.N - top) * problem.S;
      if (tile.list.count < all_pairs) clear(step_scores + top * problem.S, all_pairs);
      for (Index slice = 0; slice < problem.slices; ++slice) {
        tile.fetch(sample, step, slice * kSlice);
        Vec weights{};
        for (Index u = 0; u < tile.width; u += kLanes) weights += load(tile.w + u);
        const float offset = tile.factored ? sum(weights) : 0, scale = tile.factored ? -2 : 1;
        tile.for_blocks([&](auto form, auto has_extra, auto columns_of, Block block) {
          for (Index i = block.top; i < block.end; ++i) {
            const Index source = tile.list.sources[i];
            const auto columns = columns_of(source);
            for (Index u = 0; u < tile.units; u += 16) tile.prefetch_next(i, u);
            score_row<decltype(has_extra)::value>(
                form, tile.a + i * tile.width, tile.b,
                has_extra ? tile.extra_of(block, source) : nullptr, tile.w, columns, tile.width,
                row);
            float* out = step_scores + source * problem.S;
            const auto add = [&](Index target, float total) VRK_LAMBDA {
              out[target] = (slice ? out[target] : 0) + (offset + scale * total);
            };
            if (problem.packed || columns.count == problem.S)
              for (Index j = 0; j < columns.count; ++j) add(j, row[j]);
            else
              for (Index j = 0; j < columns.count; ++j) add(tile.list.targets[columns[j]], row[j]);
          }
        });
      }
    }
  });
}

// With g a score's gradient and x a pair's hidden units, which are computed again,
//   slope[i, j] = g act'(x),   grad_weight = the sum of g act(x) over all pairs,
//   grad_source[i] = weight * the sum of slope[i, :],   grad_target[j] likewise of slope[:, j].
// The gradients of `edges` and `edge_weight` are matrix products with weight * slope.
//
// The weights' gradients are summed apart over each of `chunks` runs of samples, and then added up.
// That of the edges comes as partial sums over a few runs of steps. Those must start at zero, and
// the caller adds them up.
void pair_scores_backward(const Call& call) {
  const Pairs problem{call};
  call.prefer_huge_pages({"grad_source", "grad_target"});
  const Index chunks = std::min(problem.B, kChunks);
  const float* grad_scores =
      call.floats("grad_scores", {problem.B, problem.T, problem.N, problem.S});
  const Stored grad_source{call, "grad_source", {problem.B, problem.T, problem.N, problem.h}};
  const Stored grad_target{call, "grad_target", {problem.B, problem.T, problem.S, problem.h}};
  const Index weights = problem.T * problem.h;
  const Scratch<> grad_weight(chunks * weights), grad_projection(chunks * weights * problem.E);
  const Index edge_runs = call.has("grad_edges") ? call.dim("grad_edges", 0) : 0;
  float* grad_edges =
      call.optional_floats("grad_edges", {edge_runs, problem.B, problem.N, problem.S, problem.E});
  // A task lists a sample's pairs once for a run of steps, so runs are long if there are tasks
  // enough. Steps and slices are independent, except that all add to the edges' gradient.
  const Index runs = grad_edges ? edge_runs : chunks >= 8 * problem.team.threads ? 1 : problem.T;
  const Index parts = grad_edges ? 1 : problem.team.parts_for(chunks * runs, problem.slices);
  const Index count = chunks * runs * parts;
  const double work =
      2.0 * problem.B * problem.T * problem.N * problem.S * problem.h * (1 + problem.E / 2);
  problem.team.run(count, work / std::max<Index>(count, 1), [&](Tasks& tasks) {
    TileGradient gradient{problem};
    const PairList& list = gradient.tile.list;
    for (Index task; tasks.next(task);) {
      const Index chunk = task / parts / runs, run = task / parts % runs;
      for (Index sample = chunk * problem.B / chunks; sample < (chunk + 1) * problem.B / chunks;
           ++sample) {
        gradient.tile.select(sample, 0, problem.N);
        for (Index step = run * problem.T / runs; step < (run + 1) * problem.T / runs; ++step) {
          const Index group = sample * problem.T + step, partial = chunk * problem.T + step;
          gradient.read(grad_scores + group * problem.N * problem.S);
          for (Index slice = task % parts; slice < problem.slices; slice += parts) {
            const Index unit = slice * kSlice;
            gradient.tile.fetch(sample, step, unit);
            gradient.derive(advance(
                grad_edges, (run * problem.B + sample) * problem.N * problem.S * problem.E));
            gradient.write_rows(gradient.a, list.sources, list.n, problem.N, grad_source,
                                group * problem.N * problem.h + unit);
            gradient.write_rows(gradient.b, list.targets, list.s, problem.S, grad_target,
                                group * problem.S * problem.h + unit);
            gradient.add_weights(grad_weight + partial * problem.h + unit,
                                 grad_projection + partial * problem.E * problem.h + unit,
                                 sample == chunk * problem.B / chunks);
          }
        }
      }
    }
  });
  sum_columns(grad_weight, chunks, weights, call.floats("grad_weight", {problem.T, problem.h}));
  if (!call.has("grad_edge_weight")) return;
  const Scratch<> total(weights * problem.E);
  problem.team.for_each(problem.T, double(chunks) * problem.E * problem.h, [&](Index step) {
    const Index size = problem.E * problem.h;
    clear(total + step * size, size);
    for (Index chunk = 0; chunk < chunks; ++chunk)
      add_scaled(total + step * size, grad_projection + (chunk * problem.T + step) * size, 1, size);
  });
  transpose_each(total, problem.T, problem.E, problem.h,
                 call.floats("grad_edge_weight", {problem.T, problem.h, problem.E}));
}

}  // namespace vrk::VRK_ISA
