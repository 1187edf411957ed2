// Moves mass along a list of edges, in any order.
//
// The edges are cut into runs, and each run adds into its own copy of the nodes. The copies then
// merge in order, so there are no atomics and the bits do not depend on the number of threads.
// propagate.cpp derives the gradients. Forward keeps three floats for each node and step.
#include <cmath>
#include <functional>

#include "common/norm.h"
#include "parallel.h"

namespace vrk::VRK_ISA {
namespace {

constexpr Index kBlock = 256;  // edges whose exponentials are taken together
// Logits up to this size need no shift before exp, if a mass divided by their total stays in range.
constexpr float kMildLogit = 20;
constexpr float kSmallestMildMass = 1e-20f, kLargestMildMass = 1e20f;
constexpr float kLowest = std::numeric_limits<float>::lowest();

// A source's softmax is exp(logit - shift) / total. The total is summed in double, and kept as the
// nearest float and what that leaves over.
struct Normalizer {
  float shift, total, total_rest;
};

// What noisy-or gathers at a target. The mass has its own sum, as 1 - product would lose a small
// one.
struct Arrivals {
  float mass, nonzero_product, zeros;
};

// Calls body(e) for each e below n, from four places in turn. Neighbouring edges often share a
// node, and in order, each update would wait for the one before.
template <class Body>
VRK_INLINE void interleave(Index n, Body body) {
  const Index quarter = n / 4;
  for (Index e = 0; e < quarter; ++e) VRK_UNROLL for (int i = 0; i < 4; ++i) body(e + i * quarter);
  for (Index e = 4 * quarter; e < n; ++e) body(e);
}

struct Edges {
  const Call& call;
  const Team team{call};
  const Index nodes = call.dim("start", 0), steps = call.dim("logits", 0),
              count = call.dim("logits", 1);
  // Copies never outweigh the edges, so memory stays linear.
  const Index runs = count < 32768         ? 1
                     : count >= 64 * nodes ? 16
                     : count >= 16 * nodes ? 4
                     : count >= nodes      ? 2
                                           : 1;
  const std::vector<Index>& norms = call.integers("norms");
  const std::int32_t *source = call.indices("edge_index", {2, count}), *target = source + count;
  const float* logits = call.floats("logits", {steps, count});
  float* path = call.floats("path", {steps + 1, nodes});
  float* statistics = call.floats("statistics", {steps, nodes, 3});
  const Scratch<> copies{3 * runs * nodes};  // room for Arrivals

  // A step's statistics are of one kind or the other, as its norm needs.
  Normalizer* normalizers(Index step) const {
    return reinterpret_cast<Normalizer*>(statistics) + step * nodes;
  }
  Arrivals* arrivals(Index step) const {
    return reinterpret_cast<Arrivals*>(statistics) + step * nodes;
  }

  void check() const {
    if (static_cast<Index>(norms.size()) != steps) reject("norm", "needs one entry a step");
    std::atomic<bool> outside{false};
    for_blocks([&](Index, Index begin, Index n) {
      std::uint32_t top = 0;
      for (Index e = begin; e < begin + n; ++e)
        top = std::max({top, std::uint32_t(source[e]), std::uint32_t(target[e])});
      if (top >= nodes) outside = true;
    });
    if (outside) reject("edge_index", "is out of range");
  }

  // Calls body(run, first edge, number of edges) on blocks of at most kBlock.
  template <class Body>
  void for_blocks(Body body) const {
    team.for_each(runs, 8.0 * count / runs, [&](Index run) {
      const Index end = count * (run + 1) / runs;
      for (Index e = count * run / runs; e < end; e += kBlock)
        body(run, e, std::min(kBlock, end - e));
    });
  }

  // add(copy, first edge, number of edges) for all blocks, then finish(node, merged value).
  template <class T, class Add, class Merge, class Finish>
  void reduce(T neutral, Add add, Merge merge, Finish finish) const {
    T* all = reinterpret_cast<T*>(+copies);
    team.for_each(runs, nodes, [&](Index run) { std::fill_n(all + run * nodes, nodes, neutral); });
    for_blocks([&](Index run, Index begin, Index n) { add(all + run * nodes, begin, n); });
    constexpr Index kNodes = 4096;
    team.for_each(ceil_div(nodes, kNodes), kNodes * runs, [&](Index part) {
      const Index begin = part * kNodes, end = std::min(nodes, begin + kNodes);
      for (Index run = 1; run < runs; ++run)
        for (Index i = begin; i < end; ++i) all[i] = merge(all[i], all[run * nodes + i]);
      for (Index i = begin; i < end; ++i) finish(i, all[i]);
    });
  }

  template <class Add, class Finish>
  void sum(Add add, Finish finish) const {
    reduce(0.f, add, std::plus<float>{}, finish);
  }

  bool needs_shift(Index step) const {
    int extreme_mass = 0;
    for (Index i = 0; i < nodes; ++i) {
      const float mass = std::abs(path[step * nodes + i]);
      extreme_mass |= (mass > kLargestMildMass) | ((mass < kSmallestMildMass) & (mass != 0));
    }
    if (extreme_mass) return true;
    std::atomic<bool> large{false};
    for_blocks([&](Index, Index begin, Index n) {
      const float* in = logits + step * count + begin;
      int found = 0;
      for (Index e = 0; e < n; ++e) found |= !(std::abs(in[e]) <= kMildLogit);
      if (found) large.store(true, std::memory_order_relaxed);
    });
    return large;
  }

  // The weights of n edges; under softmax, before the division by their total.
  VRK_INLINE void weigh(Index step, Index begin, Index n, float* out, bool shifted = false) const {
    const float* in = logits + step * count + begin;
    const bool softmax = norms[step] == kSoftmax;
    const Normalizer* of_node = normalizers(step);
    for (Index e = 0; e < n && shifted; ++e) out[e] = of_node[source[begin + e]].shift;
    for_lanes(n, [&](Index e, auto lanes) VRK_LAMBDA {
      // The lists are read in turn, in bursts too short for the hardware to see them coming.
      const Index ahead = std::min(begin + e + kBlock, count - 1);
      __builtin_prefetch(logits + step * count + ahead);
      __builtin_prefetch(source + ahead);
      __builtin_prefetch(target + ahead);
      const Vec logit = lanes.load(in + e);
      lanes.store(out + e,
                  softmax ? exp(shifted ? logit - lanes.load(out + e) : logit) : sigmoid(logit));
    });
  }
};

void softmax_step(const Edges& graph, Index step, float* weights) {
  const float *mass = graph.path + step * graph.nodes, *logits = graph.logits + step * graph.count;
  Normalizer* of_node = graph.normalizers(step);
  const Scratch<> sent(graph.nodes);
  const bool shifted = graph.needs_shift(step);
  if (shifted)
    graph.reduce(
        kLowest,
        [&](float* top, Index begin, Index n) {
          interleave(n, [&](Index e) VRK_LAMBDA {
            float& at = top[graph.source[begin + e]];
            at = std::max(at, logits[begin + e]);
          });
        },
        [](float a, float b) { return std::max(a, b); },
        [&](Index i, float top) { of_node[i].shift = top; });
  graph.reduce(
      0.0,
      [&](double* total, Index begin, Index n) {
        graph.weigh(step, begin, n, weights + begin, shifted);
        interleave(
            n, [&](Index e) VRK_LAMBDA { total[graph.source[begin + e]] += weights[begin + e]; });
      },
      std::plus<double>{},
      [&](Index i, double total) {
        const auto rounded = static_cast<float>(total);
        of_node[i] = {shifted ? of_node[i].shift : 0, rounded == 0 ? 1 : rounded,
                      static_cast<float>(total - rounded)};
        sent[i] = mass[i] / of_node[i].total;
      });
  graph.sum(
      [&](float* total, Index begin, Index n) {
        float flow[kBlock];
        VRK_UNROLL for (Index e = 0; e < n; ++e) flow[e] =
            sent[graph.source[begin + e]] * weights[begin + e];
        VRK_UNROLL for (Index e = 0; e < n; ++e) total[graph.target[begin + e]] += flow[e];
      },
      [&](Index j, float total) { graph.path[(step + 1) * graph.nodes + j] = total; });
}

void sigmoid_step(const Edges& graph, Index step) {
  const float* mass = graph.path + step * graph.nodes;
  graph.sum(
      [&](float* total, Index begin, Index n) {
        float p[kBlock];
        graph.weigh(step, begin, n, p);
        for (Index e = 0; e < n; ++e)
          total[graph.target[begin + e]] += mass[graph.source[begin + e]] * p[e];
      },
      [&](Index j, float total) { graph.path[(step + 1) * graph.nodes + j] = total; });
}

void noisy_or_step(const Edges& graph, Index step) {
  const float* mass = graph.path + step * graph.nodes;
  graph.reduce(
      Arrivals{0, 1, 0},
      [&](Arrivals* arrivals, Index begin, Index n) {
        float p[kBlock];
        graph.weigh(step, begin, n, p);
        for (Index e = 0; e < n; ++e) {
          const float sent = mass[graph.source[begin + e]] * p[e], factor = 1 - sent;
          Arrivals& at = arrivals[graph.target[begin + e]];
          at.mass += sent * (1 - at.mass);
          factor == 0 ? at.zeros += 1 : at.nonzero_product *= factor;
        }
      },
      [](Arrivals a, Arrivals b) {
        return Arrivals{a.mass + b.mass * (1 - a.mass), a.nonzero_product * b.nonzero_product,
                        a.zeros + b.zeros};
      },
      [&](Index j, Arrivals at) {
        graph.arrivals(step)[j] = at;
        graph.path[(step + 1) * graph.nodes + j] = at.mass;
      });
}

// Each of these writes the logits' gradients to `out`, and that of the mass to `through`.
void softmax_backward(const Edges& graph, Index step, const float* arriving, float* out,
                      float* through) {
  const float* mass = graph.path + step * graph.nodes;
  struct Source {  // together, for one cache miss an edge
    float sent, through;
  };
  const Scratch<Source> sources(graph.nodes);
  const Normalizer* of_node = graph.normalizers(step);
  const bool shifted = graph.needs_shift(step);
  // In double, so that a source whose mass all reaches one node gets gradients of exactly zero.
  graph.reduce(
      0.0,
      [&](double* total, Index begin, Index n) {
        float weights[kBlock];
        graph.weigh(step, begin, n, weights, shifted);
        VRK_UNROLL for (Index e = begin; e < begin + n; ++e) out[e] = arriving[graph.target[e]];
        interleave(n, [&](Index e) VRK_LAMBDA {
          total[graph.source[begin + e]] += double(weights[e]) * out[begin + e];
        });
      },
      std::plus<double>{},
      [&](Index i, double total) {
        through[i] = static_cast<float>(total / (double(of_node[i].total) + of_node[i].total_rest));
        sources[i] = {mass[i] / of_node[i].total, through[i]};
      });
  graph.for_blocks([&](Index, Index begin, Index n) {
    float weights[kBlock];  // an exponential costs less than fetching `arriving` again
    graph.weigh(step, begin, n, weights, shifted);
    VRK_UNROLL for (Index e = 0; e < n; ++e) {
      const Source& from = sources[graph.source[begin + e]];
      out[begin + e] = weights[e] * from.sent * (out[begin + e] - from.through);
    }
  });
}

void sigmoid_backward(const Edges& graph, Index step, const float* arriving, float* out,
                      float* through) {
  const float* mass = graph.path + step * graph.nodes;
  const Arrivals* products = graph.norms[step] == kNoisyOr ? graph.arrivals(step) : nullptr;
  graph.sum(
      [&](float* total, Index begin, Index n) {
        graph.weigh(step, begin, n, out + begin);
        for (Index e = begin; e < begin + n; ++e) {
          const Index i = graph.source[e], j = graph.target[e];
          const float p = out[e];
          float grad = arriving[j] * p;
          if (products)
            grad *=
                product_of_others(1 - mass[i] * p, products[j].nonzero_product, products[j].zeros);
          total[i] += grad;
          out[e] = grad * mass[i] * (1 - p);
        }
      },
      [&](Index i, float total) { through[i] = total; });
}

}  // namespace

void sparse_forward(const Call& call) {
  const Edges graph{call};
  graph.check();
  call.prefer_huge_pages({"weights"});
  float* weights = call.floats("weights", {graph.count});
  std::copy_n(call.floats("start", {graph.nodes}), graph.nodes, graph.path);
  for (Index step = 0; step < graph.steps; ++step) {
    if (graph.norms[step] == kSoftmax) {
      softmax_step(graph, step, weights);
    } else if (graph.norms[step] == kNoisyOr) {
      noisy_or_step(graph, step);
    } else {
      sigmoid_step(graph, step);
      std::fill_n(graph.arrivals(step), graph.nodes,
                  Arrivals{});  // unused, but a result must repeat
    }
  }
}

void sparse_backward(const Call& call) {
  const Edges graph{call};
  graph.check();
  call.prefer_huge_pages({"grad_logits"});
  const float* grad_path = call.floats("grad_path", {graph.steps + 1, graph.nodes});
  float* grad_logits = call.floats("grad_logits", {graph.steps, graph.count});
  float* arriving = call.floats("grad_start", {graph.nodes});
  const Scratch<> through(graph.nodes);
  std::copy_n(grad_path + graph.steps * graph.nodes, graph.nodes, arriving);
  for (Index step = graph.steps - 1; step >= 0; --step) {
    const auto backward = graph.norms[step] == kSoftmax ? softmax_backward : sigmoid_backward;
    backward(graph, step, arriving, grad_logits + step * graph.count, through);
    for (Index i = 0; i < graph.nodes; ++i)
      arriving[i] = through[i] + grad_path[step * graph.nodes + i];
  }
}

}  // namespace vrk::VRK_ISA
