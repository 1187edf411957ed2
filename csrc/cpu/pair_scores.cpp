// scores[b, t, i, j] = weight[t] . act(source[b, t, i] + target[b, t, j] + edge_weight[t] edges[b,
// i, j]), the core of additive attention and of soft paths. Hidden units live only in registers, or
// with edge features in one L1-sized block. Masked nodes are skipped, and their scores left
// unwritten.
#include "gemm.h"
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
  const Stored source{call, "source", {B, T, N, h}}, target{call, "target", {B, T, S, h}};
  const Stored weight{call, "weight", {T, h}};
  const float* edges = call.optional_floats("edges", {B, N, S, E});
  const Stored edge_weight{call, "edge_weight", {T, E, h}, !E};  // transposed
  const std::uint8_t* source_mask = call.optional_mask("source_mask", {B, N});
  const std::uint8_t* target_mask = call.optional_mask("target_mask", {B, S});
  const std::uint8_t* edge_mask = call.optional_mask("edge_mask", {B, N, S});
  const Index slices = std::max<Index>(1, ceil_div(h, kSlice));
  const Index widest = round_up(std::clamp<Index>(h, 1, kSlice), kPairWidth);
};

// One thread's squeezed and padded copy of a slice of one graph's step.
struct Tile {
  const Pairs& p;
  const Index most_pairs = p.E ? std::max(p.S, kEdgeBlock / kPairWidth) : 0;
  const Scratch<Index> sources{p.N}, targets{p.S};
  const Scratch<> a{p.N * p.widest}, b{p.S * p.widest}, w{p.widest};
  const Scratch<> features{p.E ? p.N * p.S * p.E : 0}, projection{p.E * p.widest};
  const Scratch<> extra{most_pairs * p.widest};
  Index n = 0, s = 0;          // sources and targets that are not masked
  Index units = 0, width = 0;  // of this slice, and padded
  bool factored = false;

  void select(Index sample, Index first_row, Index end_row) {
    n = list_kept(advance(p.source_mask, sample * p.N), first_row, end_row, sources);
    s = list_kept(advance(p.target_mask, sample * p.S), 0, p.S, targets);
    float* out = features;
    for (Index i = 0; i < n && p.E; ++i)
      for (Index j = 0; j < s; ++j, out += p.E) {
        const Index pair = (sample * p.N + sources[i]) * p.S + targets[j];
        const bool allowed = !p.edge_mask || p.edge_mask[pair];
        for (Index e = 0; e < p.E; ++e) out[e] = allowed ? p.edges[pair * p.E + e] : 0.f;
      }
  }

  void fetch(Index sample, Index step, Index first_unit) {
    units = std::min(kSlice, p.h - first_unit);
    width = round_up(units, kPairWidth);
    const Index group = sample * p.T + step;
    const float reach = copy_rows(p.source, group * p.N * p.h + first_unit, sources, n, a) +
                        copy_rows(p.target, group * p.S * p.h + first_unit, targets, s, b);
    copy_row(p.weight, step * p.h + first_unit, w);
    for (Index e = 0; e < p.E; ++e)
      copy_row(p.edge_weight, (step * p.E + e) * p.h + first_unit, projection + e * width);
    factored = !p.relu && !p.E && reach <= FactoredTanh::kLargestSum &&
               reach >= FactoredTanh::kSmallestSum;
    if (factored) exponentiate(a, n * width), exponentiate(b, s * width);
  }

  // body(form, has_extra, first row, rows), with `extra` filled for those rows.
  template <class Body>
  void for_blocks(Body body) const {
    if (factored) return body(FactoredTanh{}, std::false_type{}, 0, n);
    if (!p.E)
      return p.relu ? body(Relu{}, std::false_type{}, 0, n) : body(Tanh{}, std::false_type{}, 0, n);
    const Index step = std::max<Index>(1, kEdgeBlock / (p.widest * std::max<Index>(s, 1)));
    for (Index i = 0; i < n; i += step) {
      const Index rows = std::min(step, n - i);
      multiply(
          {rows * s, width, p.E, {features + i * s * p.E, p.E}, {projection, width}, extra, width});
      p.relu ? body(Relu{}, std::true_type{}, i, rows) : body(Tanh{}, std::true_type{}, i, rows);
    }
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

  void select(Index sample, const float* grad_scores) {
    tile.select(sample, 0, p.N);
    double total = 0;
    for (Index i = 0; i < tile.n; ++i) {
      const float* in = grad_scores + tile.sources[i] * p.S;
      float* out = scores + i * tile.s;
      if (tile.s < p.S)
        for (Index j = 0; j < tile.s; ++j) out[j] = in[tile.targets[j]];
      else
        std::copy_n(in, p.S, out);
      Vec row{};
      for_lanes(tile.s, [&](Index j, auto lanes) VRK_LAMBDA { row += lanes.load(out + j); });
      total += sum(row);
    }
    score_total = static_cast<float>(total);
  }

  void derive(float* grad_edges) const {
    const Tile& t = tile;
    const Index width = t.width, s = t.s;
    clear(b, s * width), clear(w, width), clear(projection, p.E * width);
    for (Index e = 0; e < p.E && grad_edges; ++e)
      for (Index u = 0; u < width; ++u)
        weighted[e * width + u] = t.projection[e * width + u] * t.w[u];
    t.for_blocks([&](auto form, auto has_extra, Index first, Index rows) {
      for (Index u = 0; u < width; u += kPairWidth)
        for (Index i = first; i < first + rows; ++i)
          derive_row<decltype(form), decltype(has_extra)::value>(
              t.a + i * width + u, t.b + u,
              has_extra ? t.extra + (i - first) * s * width + u : nullptr, scores + i * s, s, width,
              a + i * width + u, b + u, w + u);
      if (!has_extra) return;
      const Matrix block{t.features + first * s * p.E, p.E}, slopes{t.extra, width};
      multiply({p.E, width, rows * s, block.transposed(), slopes, projection, width, true});
      if (!grad_edges) return;
      multiply({rows * s, p.E, width, slopes, Matrix{weighted, width}.transposed(), features, p.E});
      for (Index i = 0; i < rows; ++i)
        for (Index j = 0; j < s; ++j)
          add_scaled(grad_edges + (t.sources[first + i] * p.S + t.targets[j]) * p.E,
                     features + (i * s + j) * p.E, 1, p.E);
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
        t.for_blocks([&](auto form, auto has_extra, Index first, Index count) {
          for (Index i = first; i < first + count; ++i) {
            score_row<decltype(form), decltype(has_extra)::value>(
                t.a + i * t.width, t.b, has_extra ? t.extra + (i - first) * t.s * t.width : nullptr,
                t.w, t.s, t.width, row);
            float* out = scores + ((sample * p.T + step) * p.N + t.sources[i]) * p.S;
            if (t.s == p.S)
              for (Index j = 0; j < p.S; ++j)
                out[j] = (slice ? out[j] : 0) + (offset + scale * row[j]);
            else
              for (Index j = 0; j < t.s; ++j)
                out[t.targets[j]] = (slice ? out[t.targets[j]] : 0) + (offset + scale * row[j]);
          }
        });
      }
    }
  });
}

// The weights' gradients come as partial sums over `chunks` runs of samples, and that of the
// edges as one for each step; they must start at zero, and the caller adds them up.
void pair_scores_backward(const Call& call) {
  const Pairs p{call};
  const Index chunks = call.dim("grad_weight", 0);
  const float* grad_scores = call.floats("grad_scores", {p.B, p.T, p.N, p.S});
  const Stored grad_source{call, "grad_source", {p.B, p.T, p.N, p.h}};
  const Stored grad_target{call, "grad_target", {p.B, p.T, p.S, p.h}};
  float* grad_weight = call.floats("grad_weight", {chunks, p.T, p.h});
  float* grad_edge_weight =
      p.E ? call.floats("grad_edge_weight", {chunks, p.T, p.E, p.h}) : nullptr;
  float* grad_edges = call.optional_floats("grad_edges", {p.B, p.T, p.N, p.S, p.E});
  // Slices are independent, except that all add to the edges' gradient.
  const Index parts = grad_edges ? 1 : p.team.parts_for(chunks * p.T, p.slices);
  const double work =
      2.0 * p.B * p.N * p.S * p.h * (1 + p.E / 2) / std::max<Index>(chunks * parts, 1);
  p.team.run(chunks * p.T * parts, work, [&](Tasks& tasks) {
    TileGradient g{p};
    for (Index task; tasks.next(task);) {
      const Index partial = task / parts, chunk = partial / p.T, step = partial % p.T;
      for (Index sample = chunk * p.B / chunks; sample < (chunk + 1) * p.B / chunks; ++sample) {
        const Index group = sample * p.T + step;
        g.select(sample, grad_scores + group * p.N * p.S);
        for (Index slice = task % parts; slice < p.slices; slice += parts) {
          const Index unit = slice * kSlice;
          g.tile.fetch(sample, step, unit);
          g.derive(advance(grad_edges, group * p.N * p.S * p.E));
          g.write_rows(g.a, g.tile.sources, g.tile.n, p.N, grad_source, group * p.N * p.h + unit);
          g.write_rows(g.b, g.tile.targets, g.tile.s, p.S, grad_target, group * p.S * p.h + unit);
          g.add_weights(grad_weight + partial * p.h + unit,
                        advance(grad_edge_weight, partial * p.E * p.h + unit));
        }
      }
    }
  });
}

}  // namespace vrk::VRK_ISA
