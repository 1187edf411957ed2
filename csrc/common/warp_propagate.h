// `propagate` for a warp that takes one graph, in the CUDA and the CPU build alike.
//
// A step is a few phases, and in a phase each node works on its own row or column of the logits.
// `each(phase)` runs one for all nodes and then waits: across a warp's lanes, or in a plain loop.
// `cpu/propagate.cpp` derives the gradients.
#pragma once

#include <cfloat>
#include <cmath>

#include "call.h"
#include "norm.h"
#include "shared.h"

namespace vrk {

template <class T>
struct WarpWalk {
  static constexpr Index kStepsALaunch = 32;  // their norms travel by value, two bits each

  Index B, steps, N, begin, end;
  std::uint64_t norms;
  const T *start, *logits, *grad_path;
  const std::uint8_t *mask, *edge_mask;
  float *path, *scratch;
  T *out, *grad_start, *grad_logits;

  Index launches() const { return steps ? (steps + kStepsALaunch - 1) / kStepsALaunch : 1; }

  void select_launch(Index launch, const std::vector<Index>& all_norms) {
    begin = launch * kStepsALaunch;
    end = begin + kStepsALaunch < steps ? begin + kStepsALaunch : steps;
    norms = 0;
    for (Index step = begin; step < end; ++step)
      norms |= std::uint64_t(all_norms[step] & 3) << 2 * (step - begin);
  }
};

// Calls launch(walk) for each run of steps, in the order that the direction needs.
template <class T, class Launch>
void for_each_warp_launch(const Call& call, bool backward, Launch launch) {
  const Index B = call.dim("logits", 0), steps = call.dim("logits", 1), N = call.dim("logits", 2);
  WarpWalk<T> walk{};
  walk.B = B;
  walk.steps = steps;
  walk.N = N;
  const auto tensor = [&](const char* name, Call::Shape shape) {
    return static_cast<T*>(call.data(name, call.kind("logits"), shape));
  };
  const std::vector<Index>& norms = call.integers("norms");
  if (static_cast<Index>(norms.size()) != steps) reject("norm", "needs one entry a step");
  if (call.has("bias")) reject("bias", "is not supported");
  walk.start = tensor("start", {B, N});
  walk.logits = tensor("logits", {B, steps, N, N});
  walk.mask = call.optional_mask("mask", {B, N});
  walk.edge_mask = call.optional_mask("edge_mask", {B, N, N});
  walk.path = call.floats("path", {B, steps + 1, N});
  walk.scratch = call.floats("scratch", {B, 4, N});
  if (backward) {
    walk.grad_path = tensor("grad_path", {B, steps + 1, N});
    walk.grad_start = tensor("grad_start", {B, N});
    walk.grad_logits = tensor("grad_logits", {B, steps, N, N});
  } else {
    walk.out = tensor("out", {B, steps + 1, N});
  }
  for (Index i = 0; i < walk.launches() && walk.B && walk.N; ++i) {
    walk.select_launch(backward ? walk.launches() - 1 - i : i, norms);
    launch(walk);
  }
}

// One step of one graph.
template <class T>
struct WarpStep {
  const WarpWalk<T>& walk;
  const Index b, step;
  const Index N = walk.N, at = (b * (walk.steps + 1) + step) * N,
              first_edge = (b * walk.steps + step) * N * N;
  const int norm = static_cast<int>(walk.norms >> 2 * (step - walk.begin) & 3);
  // Two rows of scratch, under the names that the step's norm gives them.
  float* const tops = walk.scratch + 4 * b * N;  // softmax: each source's largest logit
  float* const scales = tops + N;                // and the reciprocal of its total
  float* const nonzero_products = tops;          // noisy-or: of each target's factors
  float* const zero_counts = scales;

  VRK_SHARED_METHOD bool real(Index i) const { return !walk.mask || walk.mask[b * N + i]; }

  VRK_SHARED_METHOD bool allowed(Index i, Index j) const {
    return real(i) && real(j) && (!walk.edge_mask || walk.edge_mask[(b * N + i) * N + j]);
  }

  VRK_SHARED_METHOD float logit(Index i, Index j) const {
    return float(walk.logits[first_edge + i * N + j]);
  }

  VRK_SHARED_METHOD float weight(Index i, Index j) const {
    if (!allowed(i, j)) return 0;
    return norm == kSoftmax ? expf(logit(i, j) - tops[i]) * scales[i]
                            : 1 / (1 + expf(-logit(i, j)));
  }

  VRK_SHARED_METHOD void normalize(Index i) const {
    float top = -FLT_MAX, total = 0;
    for (Index j = 0; j < N; ++j)
      if (allowed(i, j)) top = fmaxf(top, logit(i, j));
    for (Index j = 0; j < N; ++j)
      if (allowed(i, j)) total += expf(logit(i, j) - top);
    tops[i] = top;
    scales[i] = total == 0 ? 0 : 1 / total;
  }

  VRK_SHARED_METHOD void receive(Index j) const {
    float total = 0;
    for (Index i = 0; i < N && real(j); ++i) {
      const float sent = walk.path[at + i] * weight(i, j);
      total += norm == kNoisyOr ? sent * (1 - total) : sent;
    }
    walk.out[at + N + j] = T(walk.path[at + N + j] = total);
  }

  VRK_SHARED_METHOD void multiply_factors(Index j) const {
    float product = 1, zeros = 0;
    for (Index i = 0; i < N; ++i) {
      const float factor = 1 - walk.path[at + i] * weight(i, j);
      zeros += factor == 0;
      product *= factor == 0 ? 1 : factor;
    }
    nonzero_products[j] = product;
    zero_counts[j] = zeros;
  }

  // Writes the gradients of row i, and returns that of its mass.
  VRK_SHARED_METHOD float send_back(Index i, const float* arriving) const {
    const float mass = walk.path[at + i];
    T* out = walk.grad_logits + first_edge + i * N;
    float through = 0;
    if (norm == kSoftmax) {
      normalize(i);
      for (Index j = 0; j < N; ++j) through += weight(i, j) * arriving[j];
    }
    for (Index j = 0; j < N; ++j) {
      float grad = 0;
      if (allowed(i, j) && norm == kSoftmax) {
        grad = mass * weight(i, j) * (arriving[j] - through);
      } else if (allowed(i, j)) {
        const float p = weight(i, j);
        grad = arriving[j] * p;
        if (norm == kNoisyOr)
          grad *= product_of_others(1 - mass * p, nonzero_products[j], zero_counts[j]);
        through += grad;
        grad *= mass * (1 - p);
      }
      out[j] = T(grad);
    }
    return real(i) ? through + float(walk.grad_path[at + i]) : 0;
  }
};

template <class T, class Each>
VRK_SHARED void warp_walk_forward(const WarpWalk<T>& walk, Index b, Each each) {
  if (walk.begin == 0) {
    each([&](Index i) {
      const Index node = b * walk.N + i, at = b * (walk.steps + 1) * walk.N + i;
      walk.out[at] =
          T(walk.path[at] = !walk.mask || walk.mask[node] ? float(walk.start[node]) : 0.f);
    });
  }
  for (Index step = walk.begin; step < walk.end; ++step) {
    const WarpStep<T> current{walk, b, step};
    if (current.norm == kSoftmax) each([&](Index i) { current.normalize(i); });
    each([&](Index j) { current.receive(j); });
  }
}

template <class T, class Each>
VRK_SHARED void warp_walk_backward(const WarpWalk<T>& walk, Index b, Each each) {
  // The gradients of the masses before and after a step take turns in two rows of scratch.
  const auto grad_mass = [&](Index step) { return walk.scratch + (4 * b + 2 + step % 2) * walk.N; };
  if (walk.end == walk.steps) {
    each([&](Index i) {
      const bool real = !walk.mask || walk.mask[b * walk.N + i];
      grad_mass(walk.steps)[i] =
          real ? float(walk.grad_path[(b * (walk.steps + 1) + walk.steps) * walk.N + i]) : 0.f;
    });
  }
  for (Index step = walk.end - 1; step >= walk.begin; --step) {
    const WarpStep<T> current{walk, b, step};
    if (current.norm == kNoisyOr) each([&](Index j) { current.multiply_factors(j); });
    each([&](Index i) { grad_mass(step)[i] = current.send_back(i, grad_mass(step + 1)); });
  }
  if (walk.begin == 0) each([&](Index i) { walk.grad_start[b * walk.N + i] = T(grad_mass(0)[i]); });
}

}  // namespace vrk
