// The core of additive attention, where t is a head, and of soft paths, where it is a step:
//   scores[b, t, i, j] = weight[t] . act(source[b, t, i] + target[b, t, j] + extra[i, j]),
//   extra[i, j] = edge_weight[t] edges[b, i, j].
// Hidden units live only in registers; the gradient of `extra` waits in one L1-sized block. Masked
// pairs are skipped: their scores are zero, and those scores' gradients unread. With `packed`,
// a row holds its unmasked pairs first, and not at their targets' places.
#include "gemm.h"
#include "pair_loops.h"
#include "transpose.h"

namespace vrk::VRK_ISA {
namespace {

constexpr Index kChunks = 64;  // fixed, so that the bits do not depend on the number of threads
constexpr Index kInL1 = 4608;  // floats that a loop may read again and again

// The length of equal parts of `count` rows of `width` floats that each fit L1, in whole fours.
Index rows_in_l1(Index count, Index width) {
  const Index parts = std::max<Index>(1, ceil_div(count * width, kInL1));
  return round_up(std::max<Index>(1, ceil_div(count, parts)), 4);
}

// One thread's scores for a Tile.
struct TileScores {
  const Pairs& problem;
  const Index rows;
  Tile tile{problem, Tile::kForward, rows};
  const Scratch<> totals{problem.E ? rows * problem.S : round_up(problem.S, 4)};

  // `scores` is [N, S].
  void score(Index sample, Index step, float* scores) {
    if (problem.E) clear(totals, tile.list.count);
    for (Index slice = 0; slice < problem.slices; ++slice) {
      tile.fetch(sample, step, slice * kSlice);
      if (problem.E)
        tile.with_plain_form([&](auto form) { score_pairs(form, tile, totals); });
      else
        score_slice(scores, slice == 0);
    }
    if (!problem.E) return;
    tile.for_pairs([&](Index pair, Index i, Index j) VRK_LAMBDA {
      const Index row = tile.list.sources[i];
      const Index packed_place = row * problem.S + pair - tile.list.first(row);
      scores[problem.packed ? packed_place : tile.place(i, j)] = totals[pair];
    });
  }

  void score_slice(float* scores, bool first) const {
    if (!tile.factored)
      return tile.with_plain_form([&](auto form) {
        add_rows(scores, first, 0, 1, [&](auto... part) { score_row(form, tile, part...); });
      });
    Vec all{}, top = splat(std::numeric_limits<float>::min());
    for (Index u = 0; u < tile.width; u += kLanes) {
      all += load(tile.w + u);
      top = at_least(top, magnitude(load(tile.w + u)));
    }
    const float largest_weight = largest(top);
    alignas(64) float scaled[kSlice];
    for (Index u = 0; u < tile.width; u += kLanes)
      store(scaled + u, load(tile.w + u) / largest_weight);
    add_rows(scores, first, sum(all), -2 * largest_weight,
             [&](auto... part) { score_factored_row(tile, scaled, part...); });
  }

  // Adds offset + scale * the totals of score_part(source, columns, from, to, totals).
  template <class ScorePart>
  void add_rows(float* scores, bool first, float offset, float scale, ScorePart score_part) const {
    const PairList& list = tile.list;
    float* row = totals;
    // All sources take one part of the targets, which stays in L1, before any takes the next.
    const Index span = std::min(kMostColumns, rows_in_l1(list.s, tile.width));
    list.visit([&](auto columns_of) {
      for (Index from = 0; from < list.s; from += span)
        for (Index i = 0; i < list.n; ++i) {
          const auto columns = columns_of(list.sources[i]);
          const Index to = std::min(from + span, columns.count);
          if (from >= to) continue;
          if (from == 0) tile.prefetch_next(i, 0, tile.units);
          score_part(i, columns, from, to, row);
          float* out = scores + list.sources[i] * problem.S;
          const auto add = [=](Index target, float total) VRK_LAMBDA {
            out[target] = (first ? 0 : out[target]) + (offset + scale * total);
          };
          if (problem.packed || columns.count == problem.S)
            for (Index j = from; j < to; ++j) add(j, row[j]);
          else
            for (Index j = from; j < to; ++j) add(list.targets[columns[j]], row[j]);
        }
    });
  }
};

// One thread's gradients for a Tile, each under the name that its operand has there.
struct TileGradient {
  const Pairs& problem;
  Tile tile{problem, Tile::kBackward, problem.N};
  const Scratch<> scores{problem.N * problem.S}, w{problem.widest};
  const Scratch<> a{PanelRows::size(problem.N, problem.widest)},
      b{PanelRows::size(problem.S, problem.widest)};
  // With edge features, pairs go in blocks. `slopes` is the gradient of a block's `extra`.
  const Index slope_stride = problem.widest + 16;
  const Index most_pairs = problem.E ? round_up(ceil_div(kInL1, slope_stride), 4) : 0;
  const Scratch<> slopes{most_pairs * slope_stride}, features{most_pairs * problem.E + kLanes};
  const Scratch<> projection{problem.E * problem.widest}, weighted{problem.E * problem.widest};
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
      tile.for_pairs([&](Index pair, Index i, Index j)
                         VRK_LAMBDA { out[pair] = grad_scores[tile.place(i, j)]; });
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
    clear(b, PanelRows::size(tile.list.s, tile.width)), clear(w, tile.width);
    if (problem.E) return derive_with_edges(grad_edges);
    if (tile.factored) return derive_rows(FactoredTanh{});
    tile.with_plain_form([&](auto form) { derive_rows(form); });
  }

  template <class Form>
  __attribute__((noinline)) void derive_rows(Form form) const {
    const PairList& list = tile.list;
    const PanelRows to_a{a, list.n}, to_b{b, list.s};
    list.visit([&](auto columns_of) VRK_LAMBDA {
      for (Index u = 0; u < tile.width; u += kPairWidth)
        for (Index i = 0; i < list.n; ++i) {
          const Index row = list.sources[i];
          tile.prefetch_next(i, u, kPairWidth);
          derive_row(form, tile.a.at(i, u), tile.b.at(0, u), scores + list.first(row),
                     columns_of(row), to_a.at(i, u), to_b.at(0, u), w + u);
        }
    });
  }

  void derive_with_edges(float* grad_edges) const {
    const Index E = problem.E, width = tile.width, count = tile.list.count;
    clear(a, PanelRows::size(tile.list.n, width)), clear(projection, E * width);
    for (Index e = 0; e < E && grad_edges; ++e)
      for (Index u = 0; u < width; u += kLanes) {
        const float* in = tile.projection + problem.projection_offset(u) + e * kPairWidth;
        store(weighted + e * width + u, load(in) * load(tile.w + u));
      }
    const Index block = std::min(most_pairs, rows_in_l1(count, slope_stride));
    const Matrix to_extra{slopes, slope_stride};
    for (Index first = 0; first < count; first += block) {
      const Index pairs = std::min(block, count - first);
      tile.with_plain_form([&](auto form) {
        derive_pairs(form, tile, first, first + pairs, scores, {a, b, w, slopes, slope_stride});
      });
      for (Index pair = 0; pair < pairs; ++pair) {
        const float* in = tile.features(first + pair);
        float* out = features + pair * E;
        for_lanes(E, [=](Index e, auto lanes) VRK_LAMBDA { store(out + e, lanes.load(in + e)); });
      }
      const Matrix edges{features, E};
      multiply({E, width, pairs, edges.transposed(), to_extra, projection, width, true});
      if (!grad_edges) continue;
      multiply({pairs, E, width, to_extra, Matrix{weighted, width}.transposed(), features, E});
      for (Index pair = 0; pair < pairs; ++pair)
        add_scaled(grad_edges + tile.features_place(first + pair), features + pair * E, 1, E);
    }
  }

  // Applies the factor w, and writes zeros for the masked rows.
  void write_rows(const PanelRows squeezed, const Index* kept, Index count, Index rows,
                  const Stored& out, Index at) const {
    const float scale = tile.factored ? 4 : 1, *weight = tile.w;
    for (Index row = 0, i = 0; row < rows; ++row, at += problem.h) {
      if (i == count || kept[i] != row) {
        out.clear(at, tile.units);
        continue;
      }
      out.write(at, tile.units, [=](Index u, auto) VRK_LAMBDA {
        return load(squeezed.at(i, u)) * (load(weight + u) * scale);
      });
      ++i;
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
    TileScores scorer{problem, std::min(rows, problem.N)};
    Tile& tile = scorer.tile;
    for (Index task, selected = -1; tasks.next(task);) {
      const Index part = task / problem.T, step = task % problem.T, sample = part / parts,
                  top = part % parts * rows;
      if (part != selected) tile.select(sample, top, std::min(problem.N, top + rows));
      selected = part;
      float* step_scores = scores + (sample * problem.T + step) * problem.N * problem.S;
      const Index all_pairs = std::min(rows, problem.N - top) * problem.S;
      if (tile.list.count < all_pairs) clear(step_scores + top * problem.S, all_pairs);
      scorer.score(sample, step, step_scores);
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
            gradient.write_rows({gradient.a, list.n}, list.sources, list.n, problem.N, grad_source,
                                group * problem.N * problem.h + unit);
            gradient.write_rows({gradient.b, list.s}, list.targets, list.s, problem.S, grad_target,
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
  float* grad_edge_weight = call.floats("grad_edge_weight", {problem.T, problem.h, problem.E});
  const Scratch<> total(weights * problem.E);
  problem.team.for_each(problem.T, double(chunks) * problem.E * problem.h, [&](Index step) {
    const Index size = problem.E * problem.h;
    clear(total + step * size, size);
    for (Index chunk = 0; chunk < chunks; ++chunk)
      add_scaled(total + step * size, grad_projection + (chunk * problem.T + step) * size, 1, size);
    transpose_into(grad_edge_weight + step * size, problem.E, total + step * size, problem.h,
                   problem.E, problem.h);
  });
}

}  // namespace vrk::VRK_ISA
