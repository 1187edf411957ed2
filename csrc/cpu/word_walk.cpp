// Runs a soft program on three sets of nodes, one step after another. A task is one graph, whose
// edges are first packed so that a move is a sum of whole rows. No step's transition matrix exists.
//
// The sets live in scratch, padded to whole vectors with zeros. Results are only ever written out:
// reading back a row that ends in part of a vector would wait for each of its stores.
#include "parallel.h"

namespace vrk::VRK_ISA {
namespace {

constexpr float kLeastMass = 1e-6f;
constexpr int kKindsAtOnce = 4;  // their sums are independent, and share each weight's broadcast
enum Operation { kSkip, kMove, kHold, kMerge, kRecall, kKeep, kKeepBoth, kKeepEither, kOperations };
// The output has the three sets. The trail, which backward reads, has where a move leads too.
enum Row { kCurrent, kHeld, kKept, kMoved, kSets = kMoved, kTrailRows };

struct Walk {
  const Call& call;
  const Team team{call};
  const Index B = call.dim("filters", 0), S = call.dim("filters", 1), N = call.dim("filters", 2);
  const Index R = call.dim("relations", 2);
  const Index padded = round_up(N, kLanes);
  const Index padded_kinds = round_up(R, kKindsAtOnce);
  const float* operations = call.floats("operations", {B, S, kOperations});
  const float* relations = call.floats("relations", {B, S, R});
  const float* filters = call.floats("filters", {B, S, N});
  const float* edges = call.floats("edges", {B, N, N, R});
  const std::uint8_t* mask = call.optional_mask("mask", {B, N});
  const std::uint8_t* step_mask = call.optional_mask("step_mask", {B, S});
  float* trail = call.floats("trail", {B, S, kTrailRows, N});
  const double work = 1.0 * S * N * (N * R + 30);

  bool is_padding(Index step) const { return step_mask && !step_mask[step]; }
};

// A step's weights, and their sums over the operations that treat a set alike.
struct Mixture {
  const float* of;
  const float restart = of[kHold] + of[kKeep] + of[kKeepBoth] + of[kKeepEither];
  const float held_stays = of[kSkip] + of[kMove] + of[kRecall];
  const float kept_stays = held_stays + of[kHold] + of[kMerge];

  // The current set, before its filter.
  VRK_INLINE Vec current(Vec current, Vec either, Vec kept, Vec moved) const {
    return of[kSkip] * current + of[kMove] * moved + of[kMerge] * either + of[kRecall] * kept +
           restart;
  }
};

// One thread's view of one graph. Its edges are packed as [kinds / 4, to / lanes, from, 4, lanes],
// so that `follow` reads them in order. For backward, from and to change places.
struct Graph {
  const Walk& w;
  const Scratch<> real{w.padded};  // 1 or 0
  const Scratch<> packed{w.padded_kinds * w.padded * w.N};
  Index nodes = 0;  // up to the last real one; the padding after it costs nothing

  float* tile(Index first_kind, Index column) const {
    return packed + (first_kind * round_up(nodes, kLanes) + column * kKindsAtOnce) * nodes;
  }

  void select(Index b, bool reversed) {
    nodes = 0;
    for (Index j = 0; j < w.padded; ++j) {
      real[j] = j < w.N && (!w.mask || w.mask[b * w.N + j]);
      if (real[j] != 0) nodes = j + 1;
    }
    clear(packed, w.padded_kinds * round_up(nodes, kLanes) * nodes);
    const Index group_size = tile(kKindsAtOnce, 0) - tile(0, 0);
    for (Index row = 0; row < nodes; ++row) {
      if (real[row] == 0) continue;
      for (Index column = 0; column < nodes; ++column) {
        if (real[column] == 0) continue;
        const Index pair = reversed ? column * w.N + row : row * w.N + column;
        const float* kinds = w.edges + (b * w.N * w.N + pair) * w.R;
        const Index lane = column % kLanes;
        float* at = tile(0, column - lane) + row * kKindsAtOnce * kLanes + lane;
        for (Index first = 0; first < w.R; first += kKindsAtOnce, at += group_size) {
          VRK_UNROLL
          for (int k = 0; k < kKindsAtOnce; ++k)
            if (first + k < w.R) at[k * kLanes] = kinds[first + k];
        }
      }
    }
  }

  // For four kinds of edge, one vector of Σ weights[row] * edges[row, column].
  VRK_INLINE void follow(Index first_kind, Index column, const float* weights,
                         Vec (&totals)[kKindsAtOnce]) const {
    const float* at = tile(first_kind, column);
    for (Vec& total : totals) total = Vec{};
    for (Index row = 0; row < nodes; ++row, at += kKindsAtOnce * kLanes) {
      VRK_UNROLL
      for (int k = 0; k < kKindsAtOnce; ++k) totals[k] += weights[row] * load(at + k * kLanes);
    }
  }

  VRK_INLINE Vec only_real(Vec values, Index j) const {
    return load(real + j) != 0.f ? values : Vec{};
  }

  // What a move multiplies a padded set by, so that it sums to one.
  VRK_INLINE float normalizer(const float* set) const {
    Vec total{};
    for (Index j = 0; j < nodes; j += kLanes) total += load(set + j);
    return 1 / (sum(total) + kLeastMass);
  }
};

}  // namespace

void word_walk_forward(const Call& call) {
  const Walk w{call};
  const Index N = w.N;
  float* out = call.floats("out", {w.B, w.S + 1, kSets, N});
  w.team.run(w.B, w.work, [&](Tasks& tasks) {
    Graph graph{w};
    const Scratch<> sets(kSets * w.padded);
    const Scratch<> arrivals(w.padded);
    for (Index b; tasks.next(b);) {
      graph.select(b, false);
      clear(sets, kSets * w.padded);
      std::copy_n(+graph.real, N, sets + kCurrent * w.padded);
      float* after = out + b * (w.S + 1) * kSets * N;
      clear(after, (w.S + 1) * kSets * N);
      clear(w.trail + b * w.S * kTrailRows * N, w.S * kTrailRows * N);
      std::copy_n(+graph.real, N, after);
      for (Index step = b * w.S; step < (b + 1) * w.S; ++step) {
        after += kSets * N;
        if (w.is_padding(step)) {
          std::copy_n(after - kSets * N, kSets * N, after);
          continue;
        }
        const float* relation = w.relations + step * w.R;
        const float scale = graph.normalizer(sets);
        for (Index j = 0; j < graph.nodes; j += kLanes) {
          Vec moved{};
          for (Index first = 0; first < w.R; first += kKindsAtOnce) {
            Vec by_kind[kKindsAtOnce];
            graph.follow(first, j, sets, by_kind);
            VRK_UNROLL
            for (int k = 0; k < kKindsAtOnce; ++k)
              if (first + k < w.R) moved += relation[first + k] * by_kind[k];
          }
          store(arrivals + j, graph.only_real(scale * moved, j));
        }

        const Mixture mix{w.operations + step * kOperations};
        float* trail = w.trail + step * kTrailRows * N;
        for_lanes(std::min(N, round_up(graph.nodes, kLanes)), [&](Index j, auto lanes) VRK_LAMBDA {
          const Vec current = load(sets + kCurrent * w.padded + j);
          const Vec held = load(sets + kHeld * w.padded + j);
          const Vec kept = load(sets + kKept * w.padded + j);
          const Vec moved = load(arrivals + j);
          lanes.store(trail + kCurrent * N + j, current);
          lanes.store(trail + kHeld * N + j, held);
          lanes.store(trail + kKept * N + j, kept);
          lanes.store(trail + kMoved * N + j, moved);

          const Vec either = current + held * (1.f - current);
          const Vec filter = lanes.load(w.filters + step * N + j);
          const Vec next[kSets] = {
              mix.current(current, either, kept, moved) * filter,
              mix.held_stays * held + mix.of[kHold] * current,
              mix.kept_stays * kept + mix.of[kKeep] * current + mix.of[kKeepBoth] * current * held +
                  mix.of[kKeepEither] * either,
          };
          VRK_UNROLL
          for (int set = 0; set < kSets; ++set) {
            const Vec members = graph.only_real(next[set], j);
            store(sets + set * w.padded + j, members);
            lanes.store(after + set * N + j, members);
          }
        });
      }
    }
  });
}

// With `arriving` the gradient of a move's result and `shares` the normalised current set, each
// kind of edge sends back `returning[i] = Σ edges[i, j] arriving[j]`. Its relation's gradient is
// then `shares · returning`, and the shares' is the relations' sum of `returning`.
void word_walk_backward(const Call& call) {
  const Walk w{call};
  const Index N = w.N, R = w.R;
  const float* grad_out = call.floats("grad_out", {w.B, w.S + 1, kSets, N});
  float* grad_operations = call.floats("grad_operations", {w.B, w.S, kOperations});
  float* grad_relations = call.floats("grad_relations", {w.B, w.S, R});
  float* grad_filters = call.floats("grad_filters", {w.B, w.S, N});
  float* grad_edges = call.optional_floats("grad_edges", {w.B, N, N, R});
  w.team.run(w.B, 2 * w.work, [&](Tasks& tasks) {
    Graph graph{w};
    const Scratch<> grad_sets(kSets * w.padded), shares(w.padded), grad_shares(w.padded);
    const Scratch<> arriving(w.padded), arriving_by_kind(grad_edges ? N * R : 0);
    float* const grad_current = grad_sets + kCurrent * w.padded;
    float* const grad_held = grad_sets + kHeld * w.padded;
    float* const grad_kept = grad_sets + kKept * w.padded;
    for (Index b; tasks.next(b);) {
      graph.select(b, true);
      const Index nodes = graph.nodes;
      const Index columns = std::min(N, round_up(nodes, kLanes));
      clear(grad_sets, kSets * w.padded);
      clear(grad_filters + b * w.S * N, w.S * N);
      float* grad_graph = advance(grad_edges, b * N * N * R);
      if (grad_graph) clear(grad_graph, N * N * R);
      for (Index step = (b + 1) * w.S - 1; step >= b * w.S; --step) {
        const float* incoming = grad_out + (step + b + 1) * kSets * N;
        for_lanes(columns, [&](Index j, auto lanes) VRK_LAMBDA {
          VRK_UNROLL
          for (int set = 0; set < kSets; ++set) {
            float* grad = grad_sets + set * w.padded + j;
            store(grad, graph.only_real(load(grad) + lanes.load(incoming + set * N + j), j));
          }
        });
        if (w.is_padding(step)) {
          clear(grad_operations + step * kOperations, kOperations);
          clear(grad_relations + step * R, R);
          continue;
        }

        const Mixture mix{w.operations + step * kOperations};
        const float* trail = w.trail + step * kTrailRows * N;
        Vec to_operation[kOperations] = {};
        for_lanes(columns, [&](Index j, auto lanes) VRK_LAMBDA {
          const Vec current = lanes.load(trail + kCurrent * N + j);
          const Vec held = lanes.load(trail + kHeld * N + j);
          const Vec kept = lanes.load(trail + kKept * N + j);
          const Vec moved = lanes.load(trail + kMoved * N + j);
          const Vec either = current + held * (1.f - current);
          const Vec to_filter = load(grad_current + j) * mix.current(current, either, kept, moved);
          lanes.store(grad_filters + step * N + j, graph.only_real(to_filter, j));

          const Vec filter = graph.only_real(lanes.load(w.filters + step * N + j), j);
          const Vec to_mixed = load(grad_current + j) * filter;
          const Vec to_held = load(grad_held + j);
          const Vec to_kept = load(grad_kept + j);
          const Vec both_stay = to_held * held + to_kept * kept;
          to_operation[kSkip] += to_mixed * current + both_stay;
          to_operation[kMove] += to_mixed * moved + both_stay;
          to_operation[kHold] += to_mixed + to_held * current + to_kept * kept;
          to_operation[kMerge] += to_mixed * either + to_kept * kept;
          to_operation[kRecall] += to_mixed * kept + both_stay;
          to_operation[kKeep] += to_mixed + to_kept * current;
          to_operation[kKeepBoth] += to_mixed + to_kept * current * held;
          to_operation[kKeepEither] += to_mixed + to_kept * either;

          const Vec to_either = mix.of[kMerge] * to_mixed + mix.of[kKeepEither] * to_kept;
          const Vec to_both = mix.of[kKeepBoth] * to_kept;
          store(shares + j, current);
          store(grad_shares + j, Vec{});
          store(arriving + j, mix.of[kMove] * to_mixed);
          store(grad_current + j, mix.of[kSkip] * to_mixed + mix.of[kHold] * to_held +
                                      mix.of[kKeep] * to_kept + to_both * held +
                                      to_either * (1.f - held));
          store(grad_held + j,
                mix.held_stays * to_held + to_both * current + to_either * (1.f - current));
          store(grad_kept + j, mix.kept_stays * to_kept + mix.of[kRecall] * to_mixed);
        });
        VRK_UNROLL
        for (int k = 0; k < kOperations; k += 4) {
          const Vec* four = to_operation + k;
          store(grad_operations + step * kOperations + k,
                sums({four[0], four[1], four[2], four[3]}));
        }

        const float* relation = w.relations + step * R;
        const float scale = graph.normalizer(shares);
        for (Index i = 0; i < nodes; i += kLanes) store(shares + i, scale * load(shares + i));
        for (Index first = 0; first < R; first += kKindsAtOnce) {
          Vec to_relation[kKindsAtOnce] = {};
          for (Index i = 0; i < nodes; i += kLanes) {
            Vec returning[kKindsAtOnce];
            graph.follow(first, i, arriving, returning);
            Vec to_shares = load(grad_shares + i);
            VRK_UNROLL
            for (int k = 0; k < kKindsAtOnce; ++k) {
              to_relation[k] += returning[k] * load(shares + i);
              if (first + k < R) to_shares += relation[first + k] * returning[k];
            }
            store(grad_shares + i, to_shares);
          }
          const Quad totals = sums(to_relation);
          VRK_UNROLL
          for (int k = 0; k < kKindsAtOnce; ++k)
            if (first + k < R) grad_relations[step * R + first + k] = totals[k];
        }
        const float through_sum = dot(grad_shares, shares, round_up(nodes, kLanes));
        for (Index i = 0; i < nodes; i += kLanes)
          store(grad_current + i,
                load(grad_current + i) + scale * (load(grad_shares + i) - through_sum));

        if (!grad_graph) continue;
        for (Index j = 0; j < nodes; ++j)
          for (Index r = 0; r < R; ++r) arriving_by_kind[j * R + r] = arriving[j] * relation[r];
        for (Index i = 0; i < nodes; ++i)
          if (graph.real[i] != 0)
            add_scaled(grad_graph + i * N * R, arriving_by_kind, shares[i], nodes * R);
      }
    }
  });
}

}  // namespace vrk::VRK_ISA
