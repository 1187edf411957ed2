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
  const Walk& w;
  const Scratch<> real{w.padded}, allowed{w.padded};  // 1 or 0: nodes, and one row's edges
  const Scratch<> row{w.padded};
  const float* open = real;
  Index b = 0;

  void select(Index sample) {
    b = sample;
    for (Index j = 0; j < w.padded; ++j) real[j] = j < w.N && (!w.mask || w.mask[b * w.N + j]);
    clear(allowed, w.padded);
  }

  // Fills `row` with the weights of the edges that leave node i, and `open` with which exist.
  VRK_INLINE void weigh(Index step, Index i) {
    if (w.edge_mask) {
      const std::uint8_t* edges = w.edge_mask + (b * w.N + i) * w.N;
      for (Index j = 0; j < w.N; ++j) allowed[j] = edges[j] ? real[j] : 0.f;
      open = allowed;
    }
    const float* logits = w.logits + ((b * w.steps + step) * w.N + i) * w.N;
    const float bias = w.bias ? w.bias[step] : 0;
    if (w.norms[step] == kSoftmax) {
      // A bias cancels in a softmax, but not one of -inf or so low that it swamps the logits.
      for_lanes(w.N, [&](Index j, auto lanes) VRK_LAMBDA {
        store(row + j, load(open + j) != 0.f ? lanes.load(logits + j) + bias : splat(-kInfinity));
      });
      softmax(row, w.padded);
    } else {
      for_lanes(w.N, [&](Index j, auto lanes) VRK_LAMBDA {
        store(row + j, load(open + j) != 0.f ? sigmoid(lanes.load(logits + j) + bias) : Vec{});
      });
    }
  }

  // out = values at the real nodes, and zero elsewhere.
  void keep(const float* values, float* out) const {
    for (Index j = 0; j < w.N; ++j) out[j] = real[j] != 0 ? values[j] : 0.f;
  }
};

}  // namespace

void propagate_forward(const Call& call) {
  const Walk w{call};
  w.check();
  const float* start = call.floats("start", {w.B, w.N});
  w.team.run(w.B, w.work, [&](Tasks& tasks) {
    Graph graph{w};
    const Scratch<> next(w.padded);
    for (Index b; tasks.next(b);) {
      graph.select(b);
      float* mass = w.path + b * (w.steps + 1) * w.N;
      graph.keep(start + b * w.N, mass);
      for (Index step = 0; step < w.steps; ++step, mass += w.N) {
        const bool noisy_or = w.norms[step] == kNoisyOr;
        clear(next, w.padded);
        for (Index i = 0; i < w.N; ++i) {
          if (graph.real[i] == 0) continue;
          graph.weigh(step, i);
          for (Index j = 0; j < w.padded; j += kLanes) {
            const Vec sent = mass[i] * load(graph.row + j), before = load(next + j);
            store(next + j, before + (noisy_or ? sent * (1.f - before) : sent));
          }
        }
        graph.keep(next, mass + w.N);
      }
    }
  });
}

void propagate_backward(const Call& call) {
  const Walk w{call};
  w.check();
  const Index N = w.N;
  const float* grad_path = call.floats("grad_path", {w.B, w.steps + 1, N});
  float* grad_start = call.floats("grad_start", {w.B, N});
  float* grad_logits = call.floats("grad_logits", {w.B, w.steps, N, N});
  float* grad_bias = call.optional_floats("grad_bias", {w.B, w.steps});  // for each sample
  w.team.run(w.B, 2 * w.work, [&](Tasks& tasks) {
    Graph graph{w};
    const Scratch<> arriving(w.padded), leaving(w.padded), others(w.padded);
    for (Index b; tasks.next(b);) {
      graph.select(b);
      clear(arriving, w.padded);
      graph.keep(grad_path + (b * (w.steps + 1) + w.steps) * N, arriving);
      for (Index step = w.steps - 1; step >= 0; --step) {
        const Index norm = w.norms[step], at = (b * (w.steps + 1) + step) * N;
        const float* mass = w.path + at;
        float* grad_step = grad_logits + (b * w.steps + step) * N * N;
        // Noisy-or needs the product over all other sources, and a factor may be zero, so it
        // cannot divide. The later sources' product waits in the gradient's own row.
        if (norm == kNoisyOr) {
          std::fill_n(+others, w.padded, 1.f);
          for (Index i = N - 1; i >= 0; --i) {
            if (graph.real[i] == 0) continue;
            std::copy_n(+others, N, grad_step + i * N);
            graph.weigh(step, i);
            for (Index j = 0; j < w.padded; j += kLanes)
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
            through = dot(graph.row, arriving, w.padded);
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
        if (grad_bias) grad_bias[b * w.steps + step] = static_cast<float>(bias_total);
        clear(arriving, w.padded);
        std::copy_n(+leaving, N, +arriving);
      }
      std::copy_n(+arriving, N, grad_start + b * N);
    }
  });
}

}  // namespace vrk::VRK_ISA
