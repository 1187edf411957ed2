// Moves mass along a dense graph, one step after another. A task is one graph. Backward rebuilds
// each row of transition weights from its logits.
#include "common/norm.h"
#include "parallel.h"

namespace vrk::VRK_ISA {
namespace {

struct Walk {
  const Call& call;
  const Team team{call};
  const Index B = call.dim("logits", 0), steps = call.dim("logits", 1), N = call.dim("logits", 2);
  const Index padded = round_up(N, kLanes);
  const std::vector<Index>& norms = call.integers("norms");
  const float* logits = call.floats("logits", {B, steps, N, N});
  const float* bias = call.optional_floats("bias", {steps});
  const std::uint8_t* mask = call.optional_mask("mask", {B, N});
  const std::uint8_t* edge_mask = call.optional_mask("edge_mask", {B, N, N});
  float* path = call.floats("path", {B, steps + 1, N});
  const double work = 8.0 * steps * N * N;

  void check() const {
    if (static_cast<Index>(norms.size()) != steps) reject("norm", "needs one entry a step");
  }
};

// One thread's view of one graph.
struct Graph {
  const Walk& walk;
  const Scratch<> real{walk.padded}, allowed{walk.padded};  // 1 or 0: nodes, and one row's edges
  const Scratch<> row{walk.padded};
  const float* open = real;
  Index b = 0;

  void select(Index sample) {
    b = sample;
    for (Index j = 0; j < walk.padded; ++j)
      real[j] = j < walk.N && (!walk.mask || walk.mask[b * walk.N + j]);
    clear(allowed, walk.padded);
  }

  // Fills `row` with the weights of the edges that leave node i, and `open` with which exist.
  VRK_INLINE void weigh(Index step, Index i) {
    if (walk.edge_mask) {
      const std::uint8_t* edges = walk.edge_mask + (b * walk.N + i) * walk.N;
      for (Index j = 0; j < walk.N; ++j) allowed[j] = edges[j] ? real[j] : 0.f;
      open = allowed;
    }
    const float* logits = walk.logits + ((b * walk.steps + step) * walk.N + i) * walk.N;
    const float bias = walk.bias ? walk.bias[step] : 0;
    if (walk.norms[step] == kSoftmax) {
      // A bias cancels in a softmax, but not one of -inf or so low that it swamps the logits.
      for_lanes(walk.N, [&](Index j, auto lanes) VRK_LAMBDA {
        store(row + j, load(open + j) != 0.f ? lanes.load(logits + j) + bias : splat(-kInfinity));
      });
      softmax(row, walk.padded);
    } else {
      for_lanes(walk.N, [&](Index j, auto lanes) VRK_LAMBDA {
        store(row + j, load(open + j) != 0.f ? sigmoid(lanes.load(logits + j) + bias) : Vec{});
      });
    }
  }

  // out = values at the real nodes, and zero elsewhere.
  void keep(const float* values, float* out) const {
    for (Index j = 0; j < walk.N; ++j) out[j] = real[j] != 0 ? values[j] : 0.f;
  }
};

}  // namespace

void propagate_forward(const Call& call) {
  const Walk walk{call};
  walk.check();
  const float* start = call.floats("start", {walk.B, walk.N});
  walk.team.run(walk.B, walk.work, [&](Tasks& tasks) {
    Graph graph{walk};
    const Scratch<> next(walk.padded);
    for (Index b; tasks.next(b);) {
      graph.select(b);
      float* mass = walk.path + b * (walk.steps + 1) * walk.N;
      graph.keep(start + b * walk.N, mass);
      for (Index step = 0; step < walk.steps; ++step, mass += walk.N) {
        const bool noisy_or = walk.norms[step] == kNoisyOr;
        clear(next, walk.padded);
        for (Index i = 0; i < walk.N; ++i) {
          if (graph.real[i] == 0) continue;
          graph.weigh(step, i);
          for (Index j = 0; j < walk.padded; j += kLanes) {
            const Vec sent = mass[i] * load(graph.row + j), before = load(next + j);
            store(next + j, before + (noisy_or ? sent * (1.f - before) : sent));
          }
        }
        graph.keep(next, mass + walk.N);
      }
    }
  });
}

// With m a source's mass, p its row of weights, and g the gradient of the masses after the step,
// the gradient of m is `through` = p . g, and that of the row's logits is
//   softmax    m p (g - through)
//   sigmoid    m p (1 - p) g
//   noisy_or   as for sigmoid, with g[j] times the product of the other sources' 1 - m p[j].
void propagate_backward(const Call& call) {
  const Walk walk{call};
  walk.check();
  const Index N = walk.N;
  const float* grad_path = call.floats("grad_path", {walk.B, walk.steps + 1, N});
  float* grad_start = call.floats("grad_start", {walk.B, N});
  float* grad_logits = call.floats("grad_logits", {walk.B, walk.steps, N, N});
  float* grad_bias = call.optional_floats("grad_bias", {walk.B, walk.steps});  // for each sample
  walk.team.run(walk.B, 2 * walk.work, [&](Tasks& tasks) {
    Graph graph{walk};
    const Scratch<> arriving(walk.padded), leaving(walk.padded), others(walk.padded);
    for (Index b; tasks.next(b);) {
      graph.select(b);
      clear(arriving, walk.padded);
      graph.keep(grad_path + (b * (walk.steps + 1) + walk.steps) * N, arriving);
      for (Index step = walk.steps - 1; step >= 0; --step) {
        const Index norm = walk.norms[step], at = (b * (walk.steps + 1) + step) * N;
        const float* mass = walk.path + at;
        float* grad_step = grad_logits + (b * walk.steps + step) * N * N;
        // Noisy-or needs the product over all other sources, and a factor may be zero, so it
        // cannot divide. The later sources' product waits in the gradient's own row.
        if (norm == kNoisyOr) {
          std::fill_n(+others, walk.padded, 1.f);
          for (Index i = N - 1; i >= 0; --i) {
            if (graph.real[i] == 0) continue;
            std::copy_n(+others, N, grad_step + i * N);
            graph.weigh(step, i);
            for (Index j = 0; j < walk.padded; j += kLanes)
              store(others + j, load(others + j) * (1.f - mass[i] * load(graph.row + j)));
          }
        }
        double bias_total = 0;
        for (Index i = 0; i < N; ++i) {
          float* out = grad_step + i * N;
          leaving[i] = 0;
          if (graph.real[i] == 0) {
            clear(out, N);
            continue;
          }
          graph.weigh(step, i);
          const float m = mass[i];
          float through = 0;
          if (norm == kSoftmax) {
            through = dot(graph.row, arriving, walk.padded);
            for_lanes(N, [&](Index j, auto lanes) VRK_LAMBDA {
              const Vec g = m * load(graph.row + j) * (load(arriving + j) - through);
              lanes.store(out + j, load(graph.open + j) != 0.f ? g : Vec{});
            });
          } else {
            Vec to_mass{}, to_bias{};
            for_lanes(N, [&](Index j, auto lanes) VRK_LAMBDA {
              const Vec p = load(graph.row + j);
              Vec g = load(arriving + j);
              if (norm == kNoisyOr) {
                store(arriving + j, g * (1.f - m * p));
                g *= lanes.load(out + j);
              }
              to_mass += g * p;
              g = load(graph.open + j) != 0.f ? m * g * p * (1.f - p) : Vec{};
              lanes.store(out + j, g);
              to_bias += g;
            });
            through = sum(to_mass);
            bias_total += sum(to_bias);
          }
          leaving[i] = through + grad_path[at + i];
        }
        if (grad_bias) grad_bias[b * walk.steps + step] = static_cast<float>(bias_total);
        clear(arriving, walk.padded);
        std::copy_n(+leaving, N, +arriving);
      }
      std::copy_n(+arriving, N, grad_start + b * N);
    }
  });
}

}  // namespace vrk::VRK_ISA
