// Runs a soft program on three sets of nodes, one step after another. A task is one graph, whose
// edges are first packed so that a move is a sum of whole rows. No step's transition matrix exists.
#include "parallel.h"

namespace vrk::VRK_ISA {
namespace {

constexpr float kLeastMass = 1e-6f;
enum Operation { kSkip, kMove, kHold, kMerge, kRecall, kKeep, kKeepBoth, kKeepEither, kOperations };
// The output has the three sets. The trail, which backward reads, has where a move leads too.
enum Row { kCurrent, kHeld, kKept, kMoved, kSets = kMoved, kTrailRows };

struct Walk {
  const Call& call;
  const Team team{call};
  const Index B = call.dim("filters", 0), S = call.dim("filters", 1), N = call.dim("filters", 2);
  const Index R = call.dim("relations", 2);
  const Index padded = round_up(N, kLanes);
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

// One thread's view of one graph.
struct Graph {
  const Walk& w;
  const Scratch<> real{w.padded};              // 1 or 0
  const Scratch<> rows{w.R * w.N * w.padded};  // [kind, from, to], or [kind, to, from]

  void select(Index b, bool reversed) {
    for (Index j = 0; j < w.padded; ++j) real[j] = j < w.N && (!w.mask || w.mask[b * w.N + j]);
    clear(rows, w.R * w.N * w.padded);
    for (Index i = 0; i < w.N; ++i) {
      if (real[i] == 0) continue;
      for (Index j = 0; j < w.N; ++j) {
        if (real[j] == 0) continue;
        const float* kinds = w.edges + ((b * w.N + i) * w.N + j) * w.R;
        float* at = rows + (reversed ? j * w.padded + i : i * w.padded + j);
        for (Index r = 0; r < w.R; ++r) at[r * w.N * w.padded] = kinds[r];
      }
    }
  }

  // One vector of Σ weights[row] * rows[kind, row].
  VRK_INLINE Vec follow(Index kind, const float* weights, Index column) const {
    const float* row = rows + kind * w.N * w.padded + column;
    Vec total{};
    for (Index i = 0; i < w.N; ++i, row += w.padded) total += weights[i] * load(row);
    return total;
  }

  VRK_INLINE Vec only_real(Vec values, Index j) const {
    return load(real + j) != 0.f ? values : Vec{};
  }

  // shares = current / Σ current. Returns the factor.
  VRK_INLINE float normalize(const float* current, float* shares) const {
    const float scale = 1 / (dot(current, real, w.N) + kLeastMass);
    for_lanes(w.N, [&](Index j, auto lanes)
                       VRK_LAMBDA { store(shares + j, scale * lanes.load(current + j)); });
    return scale;
  }
};

}  // namespace

void word_walk_forward(const Call& call) {
  const Walk w{call};
  const Index N = w.N;
  float* out = call.floats("out", {w.B, w.S + 1, kSets, N});
  w.team.run(w.B, w.work, [&](Tasks& tasks) {
    Graph graph{w};
    const Scratch<> shares(w.padded);
    for (Index b; tasks.next(b);) {
      graph.select(b, false);
      float* before = out + b * (w.S + 1) * kSets * N;
      clear(before, kSets * N);
      std::copy_n(+graph.real, N, before);
      for (Index step = b * w.S; step < (b + 1) * w.S; ++step, before += kSets * N) {
        float* after = before + kSets * N;
        float* trail = w.trail + step * kTrailRows * N;
        std::copy_n(before, kSets * N, trail);
        if (w.is_padding(step)) {
          std::copy_n(before, kSets * N, after);
          clear(trail + kMoved * N, N);
          continue;
        }
        const Mixture mix{w.operations + step * kOperations};
        graph.normalize(before, shares);
        for_lanes(N, [&](Index j, auto lanes) VRK_LAMBDA {
          Vec moved{};
          for (Index r = 0; r < w.R; ++r)
            moved += w.relations[step * w.R + r] * graph.follow(r, shares, j);
          lanes.store(trail + kMoved * N + j, graph.only_real(moved, j));

          const Vec current = lanes.load(before + j);
          const Vec held = lanes.load(before + kHeld * N + j);
          const Vec kept = lanes.load(before + kKept * N + j);
          const Vec either = current + held * (1.f - current);
          const Vec filter = lanes.load(w.filters + step * N + j);
          const Vec next[kSets] = {
              mix.current(current, either, kept, moved) * filter,
              mix.held_stays * held + mix.of[kHold] * current,
              mix.kept_stays * kept + mix.of[kKeep] * current + mix.of[kKeepBoth] * current * held +
                  mix.of[kKeepEither] * either,
          };
          for (int set = 0; set < kSets; ++set)
            lanes.store(after + set * N + j, graph.only_real(next[set], j));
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
      clear(grad_sets, kSets * w.padded);
      float* grad_graph = advance(grad_edges, b * N * N * R);
      if (grad_graph) clear(grad_graph, N * N * R);
      for (Index step = (b + 1) * w.S - 1; step >= b * w.S; --step) {
        const float* incoming = grad_out + (step + b + 1) * kSets * N;
        for_lanes(N, [&](Index j, auto lanes) VRK_LAMBDA {
          for (int set = 0; set < kSets; ++set) {
            float* grad = grad_sets + set * w.padded + j;
            store(grad, graph.only_real(load(grad) + lanes.load(incoming + set * N + j), j));
          }
        });
        if (w.is_padding(step)) {
          clear(grad_operations + step * kOperations, kOperations);
          clear(grad_relations + step * R, R);
          clear(grad_filters + step * N, N);
          continue;
        }

        const Mixture mix{w.operations + step * kOperations};
        const float* trail = w.trail + step * kTrailRows * N;
        Vec to_operation[kOperations] = {};
        for_lanes(N, [&](Index j, auto lanes) VRK_LAMBDA {
          const Vec current = lanes.load(trail + j);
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
          store(arriving + j, mix.of[kMove] * to_mixed);
          store(grad_current + j, mix.of[kSkip] * to_mixed + mix.of[kHold] * to_held +
                                      mix.of[kKeep] * to_kept + to_both * held +
                                      to_either * (1.f - held));
          store(grad_held + j,
                mix.held_stays * to_held + to_both * current + to_either * (1.f - current));
          store(grad_kept + j, mix.kept_stays * to_kept + mix.of[kRecall] * to_mixed);
        });
        for (int k = 0; k < kOperations; ++k)
          grad_operations[step * kOperations + k] = sum(to_operation[k]);

        const float* relation = w.relations + step * R;
        const float scale = graph.normalize(trail, shares);
        clear(grad_shares, w.padded);
        for (Index r = 0; r < R; ++r) {
          Vec to_relation{};
          for (Index i = 0; i < w.padded; i += kLanes) {
            const Vec returning = graph.follow(r, arriving, i);
            to_relation += returning * load(shares + i);
            store(grad_shares + i, load(grad_shares + i) + relation[r] * returning);
          }
          grad_relations[step * R + r] = sum(to_relation);
        }
        const float through_sum = dot(grad_shares, shares, w.padded);
        for (Index i = 0; i < w.padded; i += kLanes)
          store(grad_current + i,
                load(grad_current + i) + scale * (load(grad_shares + i) - through_sum));

        if (!grad_graph) continue;
        for (Index j = 0; j < N; ++j)
          for (Index r = 0; r < R; ++r) arriving_by_kind[j * R + r] = arriving[j] * relation[r];
        for (Index i = 0; i < N; ++i)
          if (graph.real[i] != 0)
            add_scaled(grad_graph + i * N * R, arriving_by_kind, shares[i], N * R);
      }
    }
  });
}

}  // namespace vrk::VRK_ISA
