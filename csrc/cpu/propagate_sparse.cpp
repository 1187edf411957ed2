// Moves mass along a list of edges, in any order.
//
// The edges are cut into runs, and each run adds into its own copy of the nodes. The copies then
// merge in order, so there are no atomics and the bits do not depend on the number of threads.
#include "common/norm.h"
#include "parallel.h"

namespace vrk::VRK_ISA {
namespace {

constexpr Index kBlock = 256;  // edges whose exponentials are taken together
constexpr float kLowest = std::numeric_limits<float>::lowest();

struct Pair {
  float first, second;
};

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
  // For each source, the softmax's maximum and scale; or for each target, noisy-or's product of
  // non-zero factors and its number of zeros.
  Pair* statistics = reinterpret_cast<Pair*>(call.floats("statistics", {steps, nodes, 2}));
  const Scratch<> copies{2 * runs * nodes};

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
    reduce(0.f, add, [](float a, float b) { return a + b; }, finish);
  }

  // The weights of n edges; under softmax, before their source's scale.
  VRK_INLINE void weigh(Index step, Index begin, Index n, float* out) const {
    const float* in = logits + step * count + begin;
    const bool softmax = norms[step] == kSoftmax;
    const Pair* of_node = statistics + step * nodes;
    for (Index e = 0; e < n && softmax; ++e) out[e] = of_node[source[begin + e]].first;
    for_lanes(n, [&](Index e, auto lanes) VRK_LAMBDA {
      const Vec logit = lanes.load(in + e);
      lanes.store(out + e, softmax ? exp(logit - lanes.load(out + e)) : sigmoid(logit));
    });
  }
};

void softmax_step(const Edges& g, Index step, float* weights) {
  const float *mass = g.path + step * g.nodes, *logits = g.logits + step * g.count;
  Pair* of_node = g.statistics + step * g.nodes;
  const Scratch<> sent(g.nodes);
  g.reduce(
      kLowest,
      [&](float* top, Index begin, Index n) {
        for (Index e = begin; e < begin + n; ++e)
          top[g.source[e]] = std::max(top[g.source[e]], logits[e]);
      },
      [](float a, float b) { return std::max(a, b); },
      [&](Index i, float top) { of_node[i].first = top; });
  g.sum(
      [&](float* total, Index begin, Index n) {
        g.weigh(step, begin, n, weights + begin);
        for (Index e = begin; e < begin + n; ++e) total[g.source[e]] += weights[e];
      },
      [&](Index i, float total) {
        of_node[i].second = total == 0 ? 0 : 1 / total;
        sent[i] = mass[i] * of_node[i].second;
      });
  g.sum(
      [&](float* total, Index begin, Index n) {
        for (Index e = begin; e < begin + n; ++e)
          total[g.target[e]] += sent[g.source[e]] * weights[e];
      },
      [&](Index j, float total) { g.path[(step + 1) * g.nodes + j] = total; });
}

void sigmoid_step(const Edges& g, Index step) {
  const float* mass = g.path + step * g.nodes;
  g.sum(
      [&](float* total, Index begin, Index n) {
        float p[kBlock];
        g.weigh(step, begin, n, p);
        for (Index e = 0; e < n; ++e)
          total[g.target[begin + e]] += mass[g.source[begin + e]] * p[e];
      },
      [&](Index j, float total) { g.path[(step + 1) * g.nodes + j] = total; });
}

void noisy_or_step(const Edges& g, Index step) {
  const float* mass = g.path + step * g.nodes;
  g.reduce(
      Pair{1, 0},
      [&](Pair* product, Index begin, Index n) {
        float p[kBlock];
        g.weigh(step, begin, n, p);
        for (Index e = 0; e < n; ++e) {
          const float factor = 1 - mass[g.source[begin + e]] * p[e];
          Pair& at = product[g.target[begin + e]];
          factor == 0 ? at.second += 1 : at.first *= factor;
        }
      },
      [](Pair a, Pair b) { return Pair{a.first * b.first, a.second + b.second}; },
      [&](Index j, Pair product) {
        g.statistics[step * g.nodes + j] = product;
        g.path[(step + 1) * g.nodes + j] = 1 - product.first * (product.second == 0);
      });
}

// Each of these writes the logits' gradients to `out`, and that of the mass to `through`.
void softmax_backward(const Edges& g, Index step, const float* arriving, float* out,
                      float* through) {
  const float* mass = g.path + step * g.nodes;
  const Scratch<Pair> sent_and_through(g.nodes);  // together, for one cache miss an edge
  g.sum(
      [&](float* total, Index begin, Index n) {
        g.weigh(step, begin, n, out + begin);
        for (Index e = begin; e < begin + n; ++e)
          total[g.source[e]] += out[e] * arriving[g.target[e]];
      },
      [&](Index i, float total) {
        const float scale = g.statistics[step * g.nodes + i].second;
        through[i] = total * scale;
        sent_and_through[i] = {mass[i] * scale, through[i]};
      });
  g.for_blocks([&](Index, Index begin, Index n) {
    for (Index e = begin; e < begin + n; ++e) {
      const Pair from = sent_and_through[g.source[e]];
      out[e] *= from.first * (arriving[g.target[e]] - from.second);
    }
  });
}

void sigmoid_backward(const Edges& g, Index step, const float* arriving, float* out,
                      float* through) {
  const float* mass = g.path + step * g.nodes;
  const Pair* products = g.norms[step] == kNoisyOr ? g.statistics + step * g.nodes : nullptr;
  g.sum(
      [&](float* total, Index begin, Index n) {
        g.weigh(step, begin, n, out + begin);
        for (Index e = begin; e < begin + n; ++e) {
          const Index i = g.source[e], j = g.target[e];
          const float p = out[e];
          float grad = arriving[j] * p;
          if (products)
            grad *= product_of_others(1 - mass[i] * p, products[j].first, products[j].second);
          total[i] += grad;
          out[e] = grad * mass[i] * (1 - p);
        }
      },
      [&](Index i, float total) { through[i] = total; });
}

}  // namespace

void sparse_forward(const Call& call) {
  const Edges g{call};
  g.check();
  float* weights = call.floats("weights", {g.count});
  std::copy_n(call.floats("start", {g.nodes}), g.nodes, g.path);
  for (Index step = 0; step < g.steps; ++step) {
    if (g.norms[step] == kSoftmax) {
      softmax_step(g, step, weights);
    } else if (g.norms[step] == kNoisyOr) {
      noisy_or_step(g, step);
    } else {
      sigmoid_step(g, step);
      std::fill_n(g.statistics + step * g.nodes, g.nodes, Pair{});
    }
  }
}

void sparse_backward(const Call& call) {
  const Edges g{call};
  g.check();
  const float* grad_path = call.floats("grad_path", {g.steps + 1, g.nodes});
  float* grad_logits = call.floats("grad_logits", {g.steps, g.count});
  float* arriving = call.floats("grad_start", {g.nodes});
  const Scratch<> through(g.nodes);
  std::copy_n(grad_path + g.steps * g.nodes, g.nodes, arriving);
  for (Index step = g.steps - 1; step >= 0; --step) {
    const auto backward = g.norms[step] == kSoftmax ? softmax_backward : sigmoid_backward;
    backward(g, step, arriving, grad_logits + step * g.count, through);
    for (Index i = 0; i < g.nodes; ++i) arriving[i] = through[i] + grad_path[step * g.nodes + i];
  }
}

}  // namespace vrk::VRK_ISA
