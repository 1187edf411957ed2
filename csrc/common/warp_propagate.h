// `propagate` for a warp that takes one graph, in the CUDA and the CPU build alike.
//
// A step is a few phases, and in a phase each node works on its own row or column of the logits.
// `each(phase)` runs one for all nodes and then waits: across a warp's lanes, or in a plain loop.
#pragma once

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
  WarpWalk<T> w{B, steps, N};
  const auto tensor = [&](const char* name, Call::Shape shape) {
    return static_cast<T*>(call.data(name, call.kind("logits"), shape));
  };
  const std::vector<Index>& norms = call.integers("norms");
  if (static_cast<Index>(norms.size()) != steps) reject("norm", "needs one entry a step");
  if (call.has("bias")) reject("bias", "is not supported");
  w.start = tensor("start", {B, N});
  w.logits = tensor("logits", {B, steps, N, N});
  w.mask = call.optional_mask("mask", {B, N});
  w.edge_mask = call.optional_mask("edge_mask", {B, N, N});
  w.path = call.floats("path", {B, steps + 1, N});
  w.scratch = call.floats("scratch", {B, 4, N});
  if (backward) {
    w.grad_path = tensor("grad_path", {B, steps + 1, N});
    w.grad_start = tensor("grad_start", {B, N});
    w.grad_logits = tensor("grad_logits", {B, steps, N, N});
  } else {
    w.out = tensor("out", {B, steps + 1, N});
  }
  for (Index i = 0; i < w.launches() && w.B && w.N; ++i) {
    w.select_launch(backward ? w.launches() - 1 - i : i, norms);
    launch(w);
  }
}

// One step of one graph.
template <class T>
struct WarpStep {
  const WarpWalk<T>& w;
  const Index b, step;
  const Index N = w.N, at = (b * (w.steps + 1) + step) * N,
              first_edge = (b * w.steps + step) * N * N;
  const int norm = static_cast<int>(w.norms >> 2 * (step - w.begin) & 3);
  // For each source, the softmax's maximum and scale; or for each target, noisy-or's product of
  // non-zero factors and its number of zeros.
  float* const first = w.scratch + 4 * b * N;
  float* const second = first + N;

  VRK_SHARED_METHOD bool real(Index i) const { return !w.mask || w.mask[b * N + i]; }

  VRK_SHARED_METHOD bool allowed(Index i, Index j) const {
    return real(i) && real(j) && (!w.edge_mask || w.edge_mask[(b * N + i) * N + j]);
  }

  VRK_SHARED_METHOD float logit(Index i, Index j) const {
    return float(w.logits[first_edge + i * N + j]);
  }

  VRK_SHARED_METHOD float weight(Index i, Index j) const {
    if (!allowed(i, j)) return 0;
    return norm == kSoftmax ? expf(logit(i, j) - first[i]) * second[i]
                            : 1 / (1 + expf(-logit(i, j)));
  }

  VRK_SHARED_METHOD void normalize(Index i) const {
    float top = -3.4028234e38f, total = 0;
    for (Index j = 0; j < N; ++j)
      if (allowed(i, j)) top = fmaxf(top, logit(i, j));
    for (Index j = 0; j < N; ++j)
      if (allowed(i, j)) total += expf(logit(i, j) - top);
    first[i] = top;
    second[i] = total == 0 ? 0 : 1 / total;
  }

  VRK_SHARED_METHOD void receive(Index j) const {
    float total = 0;
    for (Index i = 0; i < N && real(j); ++i) {
      const float sent = w.path[at + i] * weight(i, j);
      total += norm == kNoisyOr ? sent * (1 - total) : sent;
    }
    w.out[at + N + j] = T(w.path[at + N + j] = total);
  }

  VRK_SHARED_METHOD void multiply_factors(Index j) const {
    float product = 1, zeros = 0;
    for (Index i = 0; i < N; ++i) {
      const float factor = 1 - w.path[at + i] * weight(i, j);
      zeros += factor == 0;
      product *= factor == 0 ? 1 : factor;
    }
    first[j] = product;
    second[j] = zeros;
  }

  // Writes the gradients of row i, and returns that of its mass.
  VRK_SHARED_METHOD float send_back(Index i, const float* arriving) const {
    const float mass = w.path[at + i];
    T* out = w.grad_logits + first_edge + i * N;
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
        if (norm == kNoisyOr) grad *= product_of_others(1 - mass * p, first[j], second[j]);
        through += grad;
        grad *= mass * (1 - p);
      }
      out[j] = T(grad);
    }
    return real(i) ? through + float(w.grad_path[at + i]) : 0;
  }
};

template <class T, class Each>
VRK_SHARED void warp_walk_forward(const WarpWalk<T>& w, Index b, Each each) {
  if (w.begin == 0) {
    each([&](Index i) {
      const Index node = b * w.N + i, at = b * (w.steps + 1) * w.N + i;
      w.out[at] = T(w.path[at] = !w.mask || w.mask[node] ? float(w.start[node]) : 0.f);
    });
  }
  for (Index step = w.begin; step < w.end; ++step) {
    const WarpStep<T> s{w, b, step};
    if (s.norm == kSoftmax) each([&](Index i) { s.normalize(i); });
    each([&](Index j) { s.receive(j); });
  }
}

template <class T, class Each>
VRK_SHARED void warp_walk_backward(const WarpWalk<T>& w, Index b, Each each) {
  // The gradients of the masses before and after a step take turns in two rows of scratch.
  const auto grad_mass = [&](Index step) { return w.scratch + (4 * b + 2 + step % 2) * w.N; };
  if (w.end == w.steps) {
    each([&](Index i) {
      const bool real = !w.mask || w.mask[b * w.N + i];
      grad_mass(w.steps)[i] =
          real ? float(w.grad_path[(b * (w.steps + 1) + w.steps) * w.N + i]) : 0.f;
    });
  }
  for (Index step = w.end - 1; step >= w.begin; --step) {
    const WarpStep<T> s{w, b, step};
    if (s.norm == kNoisyOr) each([&](Index j) { s.multiply_factors(j); });
    each([&](Index i) { grad_mass(step)[i] = s.send_back(i, grad_mass(step + 1)); });
  }
  if (w.begin == 0) each([&](Index i) { w.grad_start[b * w.N + i] = T(grad_mass(0)[i]); });
}

}  // namespace vrk
