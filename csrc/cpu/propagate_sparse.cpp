// Moves mass along a list of edges, in any order.
//
// The edges are cut into runs, and each run adds into its own copy of the nodes. The copies then
// merge in order, so there are no atomics and the bits do not depend on the number of threads.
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

struct Pair {
  float first, second;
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
  // For each source, the softmax's shift (without one, its total's rounding error) and total; or
  // for each target, noisy-or's product of non-zero factors and its number of zeros.
  Pair* statistics = reinterpret_cast<Pair*>(call.floats("statistics", {steps, nodes, 2}));
  const Scratch<> copies{3 * runs * nodes};  // room for Arrivals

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
    const Pair* of_node = statistics + step * nodes;
    for (Index e = 0; e < n && shifted; ++e) out[e] = of_node[source[begin + e]].first;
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

void softmax_step(const Edges& g, Index step, float* weights) {
  const float *mass = g.path + step * g.nodes, *logits = g.logits + step * g.count;
  Pair* of_node = g.statistics + step * g.nodes;
  const Scratch<> sent(g.nodes);
  const bool shifted = g.needs_shift(step);
  if (shifted)
    g.reduce(
        kLowest,
        [&](float* top, Index begin, Index n) {
          interleave(n, [&](Index e) VRK_LAMBDA {
            float& at = top[g.source[begin + e]];
            at = std::max(at, logits[begin + e]);
          });
        },
        [](float a, float b) { return std::max(a, b); },
        [&](Index i, float top) { of_node[i].first = top; });
  g.reduce(
      0.0,
      [&](double* total, Index begin, Index n) {
        g.weigh(step, begin, n, weights + begin, shifted);
        interleave(n,
                   [&](Index e) VRK_LAMBDA { total[g.source[begin + e]] += weights[begin + e]; });
      },
      std::plus<double>{},
      [&](Index i, double total) {
        const auto rounded = static_cast<float>(total);
        of_node[i] = {shifted ? of_node[i].first : static_cast<float>(total - rounded),
                      rounded == 0 ? 1 : rounded};
        sent[i] = mass[i] / of_node[i].second;
      });
  g.sum(
      [&](float* total, Index begin, Index n) {
        float flow[kBlock];
        VRK_UNROLL for (Index e = 0; e < n; ++e) flow[e] =
            sent[g.source[begin + e]] * weights[begin + e];
        VRK_UNROLL for (Index e = 0; e < n; ++e) total[g.target[begin + e]] += flow[e];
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
      Arrivals{0, 1, 0},
      [&](Arrivals* arrivals, Index begin, Index n) {
        float p[kBlock];
        g.weigh(step, begin, n, p);
        for (Index e = 0; e < n; ++e) {
          const float sent = mass[g.source[begin + e]] * p[e], factor = 1 - sent;
          Arrivals& at = arrivals[g.target[begin + e]];
          at.mass += sent * (1 - at.mass);
          factor == 0 ? at.zeros += 1 : at.nonzero_product *= factor;
        }
      },
      [](Arrivals a, Arrivals b) {
        return Arrivals{a.mass + b.mass * (1 - a.mass), a.nonzero_product * b.nonzero_product,
                        a.zeros + b.zeros};
      },
      [&](Index j, Arrivals at) {
        g.statistics[step * g.nodes + j] = {at.nonzero_product, at.zeros};
        g.path[(step + 1) * g.nodes + j] = at.mass;
      });
}

// Each of these writes the logits' gradients to `out`, and that of the mass to `through`.
void softmax_backward(const Edges& g, Index step, const float* arriving, float* out,
                      float* through) {
  const float* mass = g.path + step * g.nodes;
  const Scratch<Pair> sent_and_through(g.nodes);  // together, for one cache miss an edge
  const Pair* of_node = g.statistics + step * g.nodes;
  const bool shifted = g.needs_shift(step);
  // In double, so that a source whose mass all reaches one node gets gradients of exactly zero.
  g.reduce(
      0.0,
      [&](double* total, Index begin, Index n) {
        float w[kBlock];
        g.weigh(step, begin, n, w, shifted);
        VRK_UNROLL for (Index e = begin; e < begin + n; ++e) out[e] = arriving[g.target[e]];
        interleave(n, [&](Index e) VRK_LAMBDA {
          total[g.source[begin + e]] += double(w[e]) * out[begin + e];
        });
      },
      std::plus<double>{},
      [&](Index i, double total) {
        const double rest = shifted ? 0 : of_node[i].first;
        through[i] = static_cast<float>(total / (of_node[i].second + rest));
        sent_and_through[i] = {mass[i] / of_node[i].second, through[i]};
      });
  g.for_blocks([&](Index, Index begin, Index n) {
    float w[kBlock];  // an exponential costs less than fetching `arriving` again
    g.weigh(step, begin, n, w, shifted);
    VRK_UNROLL for (Index e = 0; e < n; ++e) {
      const Pair& from = sent_and_through[g.source[begin + e]];
      out[begin + e] = w[e] * from.first * (out[begin + e] - from.second);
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
  call.prefer_huge_pages({"weights"});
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
  call.prefer_huge_pages({"grad_logits"});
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
