// graph_attention. For an edge from node j to node i, and one head:
//
//   hidden = source[j] + target[i] + edge_weight edges[its number]
//   share  = softmax of weight . leaky_relu(hidden), over the edges that end at i
//   out[i] = bias + the sum of carried source[j], where `carried` is the share after dropout
//
// Forward walks the edges by target. Backward does so too, and then by source. Hidden units are
// computed again in each walk, and only numbers of [edges, heads] are kept, in the order by target.
#include "common/philox.h"
#include "edge_batches.h"
#include "gemm.h"
#include "head_vectors.h"
#include "pair_forms.h"
#include "transpose.h"

namespace vrk::VRK_ISA {
namespace {

constexpr int kGroup = VectorGroup::kSize;
constexpr Index kAhead = 8;  // edges between a prefetch and its use

struct Attention {
  const Call& call;
  const Team team{call};
  const Index S = call.dim("source", 0), N = call.dim("target", 0);
  const Index H = call.dim("source", 1), C = call.dim("source", 2), width = H * C;
  const Ordering by_target{call, "target_offsets", "by_target", N + 1};
  const Index E = by_target.edges, used = by_target.offsets[N];
  const std::int32_t *sources = by_target.neighbours, *targets = by_target.types;
  const Index F = call.has("edges") ? call.dim("edges", 1) : 0;
  const float* source = call.floats("source", {S, H, C});
  const float* target = call.floats("target", {N, H, C});
  const float* weight = call.floats("weight", {H, C});
  const float* edges = call.optional_floats("edges", {E, F});
  const float* edge_weight = call.optional_floats("edge_weight", {H, C, F});
  const float slope = static_cast<float>(call.real("negative_slope"));
  float* shares = call.floats("shares", {E, H});
  float* carried = call.has("seed") ? call.floats("carried", {E, H}) : shares;  // after dropout
  const std::vector<VectorGroup> groups = vector_groups(H, C);
  const Scratch<> projection{F * width};  // edge_weight as [F, width]

  explicit Attention(const Call& arguments) : call(arguments) {
    transpose_into(projection, width, edge_weight, F, width, F);
  }

  // body(whether a head ends inside a vector, whether edges have features), as constants.
  template <class Body>
  void specialise(Body body) const {
    const auto with = [&](auto ragged) {
      F ? body(ragged, std::true_type{}) : body(ragged, std::false_type{});
    };
    C % kLanes ? with(std::true_type{}) : with(std::false_type{});
  }

  // The edge whose data to ask for, while working on this one.
  Index ahead_of(Index e) const { return std::min(e + kAhead, used - 1); }
};

// One thread's copy of a batch's edge features, and their projection.
struct BatchFeatures {
  const Attention& problem;
  const Scratch<> given{kBatch * problem.F + kLanes};
  const Scratch<> projected{problem.F ? kBatch * problem.width : 0};

  void project(const Ordering& ordering, const Batch& batch) const {
    const Index F = problem.F, width = problem.width;
    if (!F || !batch.size()) return;
    for (Index e = batch.begin; e < batch.end; ++e) {
      const float* in = problem.edges + ordering.numbers[e] * F;
      float* out = given + (e - batch.begin) * F;
      __builtin_prefetch(problem.edges + ordering.numbers[problem.ahead_of(e)] * F);
      for_lanes(F, [=](Index f, auto lanes) VRK_LAMBDA { store(out + f, lanes.load(in + f)); });
    }
    multiply({batch.size(), width, F, {given, F}, {problem.projection, width}, projected, width});
  }
};

// out[e, h] = the sum of term(...) over the head's channels, for a batch in the order by target.
// `term` gets the source's vector, the vector of `at_target`, the edge's row in the batch, the
// column and the lanes. Four edges go together, as their sums cost little more than one.
template <bool Ragged, class Term>
VRK_INLINE void sum_channels(const Attention& problem, const Batch& batch, const float* at_target,
                             float* out, Term term) {
  const Index H = problem.H, C = problem.C, width = problem.width;
  for (Index first = batch.begin; first < batch.end; first += 4) {
    Index edge[4];
    const float *sent[4], *own[4];
    VRK_UNROLL for (int k = 0; k < 4; ++k) {
      edge[k] = std::min(first + k, batch.end - 1);
      sent[k] = problem.source + problem.sources[edge[k]] * width;
      own[k] = at_target + problem.targets[edge[k]] * width;
      const float* later = problem.source + problem.sources[problem.ahead_of(first + k)] * width;
      for (Index column = 0; column < width; column += 16) __builtin_prefetch(later + column);
    }
    for (Index h = 0; h < H; ++h) {
      Vec total[4] = {};
      const auto add = [&](Index channel, auto lanes) VRK_LAMBDA {
        const Index column = h * C + channel;
        VRK_UNROLL for (int k = 0; k < 4; ++k) total[k] +=
            term(lanes.load(sent[k] + column), lanes.load(own[k] + column), edge[k] - batch.begin,
                 column, lanes);
      };
      if constexpr (Ragged)
        for_lanes(C, add);
      else
        for (Index channel = 0; channel < C; channel += kLanes) add(channel, AllLanes{});
      const Quad found = sums(total);
      VRK_UNROLL for (int k = 0; k < 4; ++k) out[edge[k] * H + h] = found[k];
    }
  }
}

template <bool Ragged>
VRK_INLINE void store_sums(const Segment& segment, const VectorGroup& group, Vec (&total)[kGroup]) {
  if (segment.start) {
    VRK_UNROLL for (int v = 0; v < kGroup; ++v) total[v] +=
        group.lanes<Ragged>(v).load(segment.start + group.column[v]);
  }
  VRK_UNROLL for (int v = 0; v < kGroup; ++v) group.lanes<Ragged>(v).store(
      segment.out + group.column[v], total[v]);
}

// Turns scores into shares, and those into what the edges carry.
struct Normalizer {
  const Attention& problem;
  const Index threshold = problem.call.integer("dropout_threshold");
  const float scale = static_cast<float>(problem.call.real("dropout_scale"));
  const bool drops = problem.carried != problem.shares;
  const std::uint64_t seed = drops ? *problem.call.seed() : 0;
  float* weights = problem.call.optional_floats("weights", {problem.E, problem.H});

  void operator()(Index begin, Index end) const {
    const Index H = problem.H;
    softmax_of_edges(problem.shares + begin * H, end - begin, H);
    for (Index e = begin; drops && e < end; ++e) drop(e);
    for (Index e = begin; weights && e < end; ++e)
      std::copy_n(problem.carried + e * H, H, weights + problem.by_target.numbers[e] * H);
  }

  // With the bits of `ops/dropout.py`. `Dropout` would draw for many more columns than there are.
  void drop(Index e) const {
    const Index H = problem.H;
    const auto number = static_cast<std::uint32_t>(problem.by_target.numbers[e]);
    for (Index first = 0; first < H; first += 8) {
      const Words drawn = philox(seed, {static_cast<std::uint32_t>(first / 8), 0, number, 0});
      const std::uint32_t words[] = {drawn.a, drawn.b, drawn.c, drawn.d};
      for (Index k = 0; k < std::min<Index>(8, H - first); ++k) {
        const bool kept = (words[k / 2] >> k % 2 * 16 & 0xFFFF) >= threshold;
        problem.carried[e * H + first + k] = problem.shares[e * H + first + k] * (kept * scale);
      }
    }
  }
};

template <bool Ragged, bool Features>
struct Forward {
  const Attention& problem;
  const Normalizer& normalize;
  const BatchFeatures features{problem};

  void score(const Batch& batch) const {
    features.project(problem.by_target, batch);
    const float *weight = problem.weight, *projected = features.projected;
    const float slope = problem.slope;
    const Index width = problem.width;
    sum_channels<Ragged>(problem, batch, problem.target, problem.shares,
                         [=](Vec sent, Vec own, Index row, Index column, auto lanes) VRK_LAMBDA {
                           Vec hidden = sent + own;
                           if (Features) hidden += lanes.load(projected + row * width + column);
                           return lanes.load(weight + column) * leaky_relu(hidden, slope);
                         });
  }

  void open(Index, const Batch& batch) const {
    if (batch.short_rows) score(batch);
    for (Index i = 0; i < batch.short_rows; ++i) normalize(batch.bounds[i], batch.bounds[i + 1]);
  }

  void sum(const Segment& segment) const {
    const Index H = problem.H, width = problem.width;
    for (const VectorGroup& group : problem.groups) {
      Vec total[kGroup] = {};
      for (Index e = segment.begin; e < segment.end; ++e) {
        const float* sent = problem.source + problem.sources[e] * width;
        const float* carried = problem.carried + e * H;
        VRK_UNROLL for (int v = 0; v < kGroup; ++v) total[v] +=
            carried[group.head[v]] * group.lanes<Ragged>(v).load(sent + group.column[v]);
      }
      store_sums<Ragged>(segment, group, total);
    }
  }

  void close() const {}
};

struct Gradients {
  const Attention& problem;
  const Call& call = problem.call;
  const float* out = call.floats("grad_out", {problem.N, problem.H, problem.C});
  const float* weights = call.optional_floats("grad_weights", {problem.E, problem.H});
  float* edges = call.optional_floats("grad_edges", {problem.E, problem.F});
  const Scratch<> scores{problem.E * problem.H};

  void through_softmax(Index begin, Index end) const {
    const Index H = problem.H;
    for (Index e = begin; weights && e < end; ++e)
      add_scaled(scores + e * H, weights + problem.by_target.numbers[e] * H, 1.f, H);
    for (Index at = begin * H; at < end * H; ++at) scores[at] *= problem.carried[at];
    softmax_of_edges_backward(scores + begin * H, problem.shares + begin * H, end - begin, H);
  }
};

// Gives the gradients of the scores, the targets, the edges' features and the parameters.
template <bool Ragged, bool Features>
struct BackwardByTarget {
  const Attention& problem;
  const Gradients& grad;
  float* parameter_parts;  // [parts, 1 + F, width]: of `weight`, and then of `projection`
  const BatchFeatures features{problem};
  Batch batch{};
  float* parameters = nullptr;

  void differentiate_carried(const Batch& edges) const {
    sum_channels<Ragged>(problem, edges, grad.out, grad.scores,
                         [](Vec sent, Vec own, Index, Index, auto)
                             VRK_LAMBDA { return sent * own; });
  }

  void open(Index part, const Batch& next) {
    batch = next;
    parameters = parameter_parts + part * (1 + problem.F) * problem.width;
    features.project(problem.by_target, batch);
    if (batch.short_rows) differentiate_carried(batch);
    for (Index i = 0; i < batch.short_rows; ++i)
      grad.through_softmax(batch.bounds[i], batch.bounds[i + 1]);
  }

  // It replaces the projected features by their gradient.
  void sum(const Segment& segment) const {
    const Index H = problem.H, width = problem.width;
    const float* own = problem.target + segment.row * width;
    const float slope = problem.slope;
    for (const VectorGroup& group : problem.groups) {
      const auto read = [&](const float* row, int v) VRK_LAMBDA {
        return group.lanes<Ragged>(v).load(row + group.column[v]);
      };
      const auto write = [&](float* row, const Vec(&values)[kGroup]) VRK_LAMBDA {
        VRK_UNROLL for (int v = 0; v < kGroup; ++v) group.lanes<Ragged>(v).store(
            row + group.column[v], values[v]);
      };
      Vec to_target[kGroup] = {}, to_weight[kGroup] = {};
      for (Index e = segment.begin; e < segment.end; ++e) {
        const float* sent = problem.source + problem.sources[e] * width;
        const float* to_score = grad.scores + e * H;
        float* projected = Features ? features.projected + (e - batch.begin) * width : nullptr;
        Vec to_hidden[kGroup];
        VRK_UNROLL for (int v = 0; v < kGroup; ++v) {
          Vec hidden = read(sent, v) + read(own, v);
          if (Features) hidden += read(projected, v);
          const Vec sloped = through_leaky_relu(splat(to_score[group.head[v]]), hidden, slope);
          to_target[v] += sloped;
          to_weight[v] += sloped * hidden;
          to_hidden[v] = sloped * read(problem.weight, v);
        }
        if (Features) write(projected, to_hidden);
      }
      VRK_UNROLL for (int v = 0; v < kGroup; ++v) {
        to_target[v] *= read(problem.weight, v);
        to_weight[v] += read(parameters, v);
      }
      write(parameters, to_weight);
      store_sums<Ragged>(segment, group, to_target);
    }
  }

  void close() const {
    const Index F = problem.F, width = problem.width, edges = batch.size();
    if (!Features || !edges) return;
    const Matrix to_hidden{features.projected, width}, given{features.given, F};
    multiply({F, width, edges, given.transposed(), to_hidden, parameters + width, width, true});
    if (!grad.edges) return;
    multiply({edges, F, width, to_hidden, {problem.edge_weight, F}, features.given, F});
    for (Index row = 0; row < edges; ++row)
      std::copy_n(features.given + row * F, F,
                  grad.edges + problem.by_target.numbers[batch.begin + row] * F);
  }
};

// Gives the gradient of the sources, which are both the messages and a part of the scores.
template <bool Ragged, bool Features>
struct BackwardBySource {
  const Attention& problem;
  const Gradients& grad;
  const Ordering& by_source;
  const BatchFeatures features{problem};
  Index first_edge = 0;

  void open(Index, const Batch& batch) {
    first_edge = batch.begin;
    features.project(by_source, batch);
  }

  void sum(const Segment& segment) const {
    const Index H = problem.H, width = problem.width;
    const std::int32_t *targets = by_source.neighbours, *places = by_source.types;
    const float* own = problem.source + segment.row * width;
    const float slope = problem.slope;
    for (Index e = segment.begin; e < segment.end; ++e) {
      __builtin_prefetch(grad.scores + places[problem.ahead_of(e)] * H);
      __builtin_prefetch(problem.carried + places[problem.ahead_of(e)] * H);
    }
    for (const VectorGroup& group : problem.groups) {
      const auto read = [&](const float* row, int v) VRK_LAMBDA {
        return group.lanes<Ragged>(v).load(row + group.column[v]);
      };
      Vec as_message[kGroup] = {}, in_score[kGroup] = {};
      for (Index e = segment.begin; e < segment.end; ++e) {
        const Index later = targets[problem.ahead_of(e)] * width, at = targets[e] * width;
        group.prefetch(problem.target + later);
        group.prefetch(grad.out + later);
        const float* to_score = grad.scores + places[e] * H;
        const float* carried = problem.carried + places[e] * H;
        VRK_UNROLL for (int v = 0; v < kGroup; ++v) {
          Vec hidden = read(own, v) + read(problem.target + at, v);
          if (Features) hidden += read(features.projected + (e - first_edge) * width, v);
          in_score[v] += through_leaky_relu(splat(to_score[group.head[v]]), hidden, slope);
          as_message[v] += carried[group.head[v]] * read(grad.out + at, v);
        }
      }
      VRK_UNROLL for (int v = 0; v < kGroup; ++v) as_message[v] +=
          in_score[v] * read(problem.weight, v);
      store_sums<Ragged>(segment, group, as_message);
    }
  }

  void close() const {}
};

void backward_by_target(const Attention& problem, const Gradients& grad) {
  const Call& call = problem.call;
  const Index H = problem.H, C = problem.C, width = problem.width;
  const Index parameters = (1 + problem.F) * width;
  float* to_target = call.floats("grad_target", {problem.N, H, C});
  const EdgeBatches batches(problem.by_target);
  const Scratch<> parts(batches.parts() * parameters);
  clear(parts, batches.parts() * parameters);
  problem.specialise([&](auto ragged, auto features) {
    using Worker = BackwardByTarget<decltype(ragged)::value, decltype(features)::value>;
    const auto make_worker = [&] { return Worker{problem, grad, parts}; };
    batches.for_long_rows(
        problem.team, width, make_worker,
        [](const Worker& worker, const Batch& batch) { worker.differentiate_carried(batch); },
        [&](Index begin, Index end) { grad.through_softmax(begin, end); });
    batches.sum_rows(problem.team, width, nullptr, to_target, make_worker);
  });
  sum_columns(parts, batches.parts(), parameters,
              call.floats("grad_parameters", {1 + problem.F, H, C}));
}

void backward_by_source(const Attention& problem, const Gradients& grad) {
  const Ordering by_source(problem.call, "source_offsets", "by_source", problem.S + 1);
  if (by_source.offsets[problem.S] != problem.used) reject("by_source", "lists other edges");
  float* to_source = problem.call.floats("grad_source", {problem.S, problem.H, problem.C});
  problem.specialise([&](auto ragged, auto features) {
    using Worker = BackwardBySource<decltype(ragged)::value, decltype(features)::value>;
    EdgeBatches(by_source).sum_rows(problem.team, problem.width, nullptr, to_source,
                                    [&] { return Worker{problem, grad, by_source}; });
  });
}

}  // namespace

void graph_attention_forward(const Call& call) {
  const Attention problem(call);
  const Index H = problem.H, C = problem.C;
  const float* bias = call.optional_floats("bias", {H, C});
  float* out = call.floats("out", {problem.N, H, C});
  call.prefer_huge_pages({"out", "shares", "carried"});
  const Normalizer normalize{problem};
  const EdgeBatches batches(problem.by_target);
  problem.specialise([&](auto ragged, auto features) {
    using Worker = Forward<decltype(ragged)::value, decltype(features)::value>;
    const auto make_worker = [&] { return Worker{problem, normalize}; };
    batches.for_long_rows(
        problem.team, problem.width, make_worker,
        [](const Worker& worker, const Batch& batch) { worker.score(batch); }, normalize);
    batches.sum_rows(problem.team, problem.width, bias, out, make_worker);
  });
  for (Index e = problem.used; e < problem.E; ++e) {
    clear(problem.shares + e * H, H);
    clear(problem.carried + e * H, H);
    if (normalize.weights) clear(normalize.weights + problem.by_target.numbers[e] * H, H);
  }
}

// grad_edges must start at zero.
void graph_attention_backward(const Call& call) {
  const Attention problem(call);
  const Gradients grad{problem};
  call.prefer_huge_pages({"grad_source", "grad_target"});
  backward_by_target(problem, grad);
  if (call.has("grad_source")) backward_by_source(problem, grad);
}

}  // namespace vrk::VRK_ISA
