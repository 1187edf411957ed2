// The low-rank residual GCN. With U the factor, a layer is
//   pooled = U^T x,  mixed = pooled W1^T,  hidden = dropout(ELU(U mixed + b1)),
//   x' = ELU(x + hidden W2^T).
// The products take the nodes of all samples as one matrix, with masked nodes squeezed out. The
// passes between them take a few rows at a time, and do all the work on those while they are in L1.
// Forward keeps x' and the two thin [B r, d] matrices; backward rebuilds `hidden` and its dropout.
#include <cmath>

#include "dropout.h"
#include "gemm.h"

namespace vrk::VRK_ISA {
namespace {

struct Run {
  Index begin, end;
  Index rows() const { return end - begin; }
};

struct Gcn {
  const Call& call;
  const Team team{call};
  const Index B = call.dim("x", 0), N = call.dim("x", 1), d = call.dim("x", 2);
  const Index r = call.dim("factor", 2), layers = call.integer("layers");
  const Index stack = call.dim("w1", 0) == 1 ? 1 : layers, thin = B * r * d;
  const float* x = call.floats("x", {B, N, d});
  const float* factor = call.floats("factor", {B, N, r});
  const float* w1 = call.floats("w1", {stack, d, d});
  const float* b1 = call.floats("b1", {stack, d});
  const float* w2 = call.floats("w2", {stack, d, d});
  const std::uint8_t* mask = call.optional_mask("mask", {B, N});
  // Without a backward pass, the layers take turns in fewer slots.
  const Index slots = call.dim("states", 0), thin_slots = call.dim("summaries", 0);
  float* states = call.floats("states", {slots, B * N, d});
  float* summaries = call.floats("summaries", {thin_slots, 2, B * r, d});
  float* hidden = call.floats("hidden", {B * N, d});

  // Sample b has the squeezed rows first[b] to first[b + 1]; row i is node[i] of the whole batch.
  const Scratch<Index> first{B + 1}, node{B * N};
  const Index rows = list_rows();

  Index list_rows() {
    if (layers < 1 || slots < std::min<Index>(layers, 2) || thin_slots < 1)
      reject("layers", "does not fit the buffers");
    first[0] = 0;
    for (Index b = 0; b < B; ++b)
      first[b + 1] = first[b] + list_kept(mask, b * N, (b + 1) * N, node + first[b]);
    return first[B];
  }

  float* output(Index layer) const { return states + layer % slots * B * N * d; }
  const float* input(Index layer, Index row) const {
    return layer ? output(layer - 1) + row * d : x + node[row] * d;
  }
  float* pooled(Index layer) const { return summaries + layer % thin_slots * 2 * thin; }
  float* mixed(Index layer) const { return pooled(layer) + thin; }
  Index weights(Index layer) const { return layer % stack * d * d; }
  const float* u(Index row) const { return factor + node[row] * r; }

  // body(run) over sample b's rows. A run is short, and has no masked node inside it.
  template <class Body>
  void for_runs(Index b, Body body) const {
    const Index longest = std::clamp<Index>(2048 / std::max<Index>(d, 1) / 6 * 6, 6, 96);
    for (Index begin = first[b], end; begin < first[b + 1]; begin = end) {
      const Index limit = std::min(begin + longest, first[b + 1]);
      for (end = begin + 1; end < limit && node[end] == node[end - 1] + 1;) ++end;
      body(Run{begin, end});
    }
  }

  // total += U[run]^T values
  void pool(Run run, const float* values, float* total) const {
    const Matrix shares{u(run.begin), r};
    multiply({r, d, run.rows(), shares.transposed(), {values, d}, total, d, true});
  }

  // (U matrix)[row, j...] + base
  template <class Lanes>
  VRK_INLINE Vec expand(const float* u_row, const float* matrix, Vec base, Index j,
                        Lanes lanes) const {
    for (Index q = 0; q < r; ++q) base += u_row[q] * lanes.load(matrix + q * d + j);
    return base;
  }

  // grad_factor[run] += values matrix^T
  void add_dots(Run run, const float* values, const float* matrix, float* grad_factor) const {
    float* total = grad_factor + node[run.begin] * r;
    multiply({run.rows(), r, d, {values, d}, Matrix{matrix, d}.transposed(), total, r, true});
  }

  template <class Body>
  void for_samples(Body body) const {
    team.for_each(B, 8.0 * N * d, body);
  }

  void clear_masked(float* out, Index b, Index width) const {
    for (Index i = b * N; mask && i < (b + 1) * N; ++i)
      if (!mask[i]) clear(out + i * width, width);
  }

  void fill_hidden(Index layer) const {
    team.run(rows, 16.0 * d, [&](Tasks& tasks) {
      const Dropout dropout(call, d);
      const float* bias = b1 + layer % stack * d;
      for (Index row; tasks.next(row);) {
        const float *keep = dropout.factors(layer, node[row]), *u_row = u(row);
        const float* message = mixed(layer) + node[row] / N * r * d;
        float* out = hidden + row * d;
        for_lanes(d, [&](Index j, auto lanes) VRK_LAMBDA {
          const Vec z = expand(u_row, message, lanes.load(bias + j), j, lanes);
          lanes.store(out + j, elu(z) * load(keep + j));
        });
      }
    });
  }
};

}  // namespace

void gcn_forward(const Call& call) {
  const Gcn gcn{call};
  const Index d = gcn.d, r = gcn.r;
  call.prefer_huge_pages({"states", "hidden", "out"});
  float* out = call.floats("out", {gcn.B, gcn.N, d});
  gcn.for_samples([&](Index b) {
    float* pooled = gcn.pooled(0) + b * r * d;
    clear(pooled, r * d);
    gcn.for_runs(b, [&](Run run) { gcn.pool(run, gcn.input(0, run.begin), pooled); });
    gcn.clear_masked(out, b, d);
  });
  for (Index layer = 0; layer < gcn.layers; ++layer) {
    const Matrix w1{gcn.w1 + gcn.weights(layer), d}, w2{gcn.w2 + gcn.weights(layer), d};
    const bool last = layer + 1 == gcn.layers;
    multiply(gcn.team,
             {{gcn.B * r, d, d, {gcn.pooled(layer), d}, w1.transposed(), gcn.mixed(layer), d}});
    gcn.fill_hidden(layer);
    multiply(gcn.team, {{gcn.rows, d, d, {gcn.hidden, d}, w2.transposed(), gcn.output(layer), d}});
    gcn.for_samples([&](Index b) {
      float* pooled = gcn.pooled(layer + 1) + b * r * d;
      if (!last) clear(pooled, r * d);
      gcn.for_runs(b, [&](Run run) {
        const float* before = gcn.input(layer, run.begin);
        float* after = gcn.output(layer) + run.begin * d;
        for_lanes(run.rows() * d, [=](Index j, auto lanes) VRK_LAMBDA {
          lanes.store(after + j, elu(lanes.load(after + j) + lanes.load(before + j)));
        });
        if (last)
          std::copy_n(after, run.rows() * d, out + gcn.node[run.begin] * d);
        else
          gcn.pool(run, after, pooled);
      });
    });
  }
  // The states are results of a registered operator, so even their unused rows must repeat.
  const Index unused = (gcn.B * gcn.N - gcn.rows) * d;
  gcn.team.for_each(gcn.slots, unused,
                    [&](Index slot) { clear(gcn.output(slot) + gcn.rows * d, unused); });
}

// For each layer, last first, with z = U mixed + b1 and grad_sum the gradient of x + hidden W2^T:
//   grad_z = (grad_sum W2) * dropout * ELU'(z)    grad_W2 = grad_sum^T hidden
//   grad_mixed = U^T grad_z                       grad_W1 = grad_mixed^T pooled
//   grad_pooled = grad_mixed W1                   grad_U += grad_z mixed^T + x grad_pooled^T
//   grad_x = grad_sum + U grad_pooled, which times ELU' is the grad_sum of the layer before.
void gcn_backward(const Call& call) {
  const Gcn gcn{call};
  const Index d = gcn.d, r = gcn.r, thin_rows = gcn.B * r;
  if (gcn.slots != gcn.layers || gcn.thin_slots != gcn.layers)
    reject("states", "were not kept for backward");
  call.prefer_huge_pages({"hidden", "grad_sum", "grad_x"});
  const float* grad_out = call.floats("grad_out", {gcn.B, gcn.N, d});
  float* grad_x = call.floats("grad_x", {gcn.B, gcn.N, d});
  float* grad_factor = call.floats("grad_factor", {gcn.B, gcn.N, r});
  float* grad_w1 = call.floats("grad_w1", {gcn.stack, d, d});
  float* grad_b1 = call.floats("grad_b1", {gcn.B, gcn.stack, d});  // for each sample
  float* grad_w2 = call.floats("grad_w2", {gcn.stack, d, d});
  float* grad_sum = call.floats("grad_sum", {gcn.B * gcn.N, d});  // of x + hidden W2^T, squeezed
  float* grad_mixed = call.floats("grad_summaries", {2, thin_rows, d});
  float* grad_pooled = grad_mixed + gcn.thin;
  float* grad_hidden = grad_x;  // which is not needed until the end

  gcn.for_samples([&](Index b) {
    clear(grad_factor + b * gcn.N * r, gcn.N * r);
    clear(grad_b1 + b * gcn.stack * d, gcn.stack * d);
    for (Index row = gcn.first[b]; row < gcn.first[b + 1]; ++row) {
      const float *grad = grad_out + gcn.node[row] * d, *y = gcn.output(gcn.layers - 1) + row * d;
      for_lanes(d, [=](Index j, auto lanes) VRK_LAMBDA {
        lanes.store(grad_sum + row * d + j,
                    lanes.load(grad + j) * elu_slope_from_output(lanes.load(y + j)));
      });
    }
  });
  for (Index layer = gcn.layers - 1; layer >= 0; --layer) {
    const Index weights = gcn.weights(layer);
    // Tied weights add to what the later layers left.
    const bool accumulate = gcn.stack == 1 && layer + 1 < gcn.layers;
    const Matrix per_node{grad_sum, d}, per_rank{grad_mixed, d};
    multiply(gcn.team, {{gcn.rows, d, d, per_node, {gcn.w2 + weights, d}, grad_hidden, d}});
    gcn.team.run(gcn.B, 16.0 * gcn.N * d, [&](Tasks& tasks) {
      const Dropout dropout(call, d);
      const float* bias = gcn.b1 + layer % gcn.stack * d;
      for (Index b; tasks.next(b);) {
        const float* message = gcn.mixed(layer) + b * r * d;
        float* grad_bias = grad_b1 + (b * gcn.stack + layer % gcn.stack) * d;
        clear(grad_mixed + b * r * d, r * d);
        gcn.for_runs(b, [&](Run run) {
          for (Index row = run.begin; row < run.end; ++row) {
            const float *keep = dropout.factors(layer, gcn.node[row]), *u_row = gcn.u(row);
            float *grad = grad_hidden + row * d, *hidden = gcn.hidden + row * d;
            for_lanes(d, [&](Index j, auto lanes) VRK_LAMBDA {
              const Vec z = gcn.expand(u_row, message, lanes.load(bias + j), j, lanes),
                        kept = load(keep + j);
              const Exponential negative = exponential(clamp(z, -88.f, 0.f));
              const Vec grad_z = lanes.load(grad + j) * kept * negative.value();
              lanes.store(hidden + j, (z > 0.f ? z : negative.minus_one()) * kept);
              lanes.store(grad + j, grad_z);
              lanes.add(grad_bias + j, grad_z);
            });
          }
          const float* grad_z = grad_hidden + run.begin * d;
          gcn.pool(run, grad_z, grad_mixed + b * r * d);
          gcn.add_dots(run, grad_z, message, grad_factor);
        });
      }
    });
    multiply(
        gcn.team,
        {{d, d, gcn.rows, per_node.transposed(), {gcn.hidden, d}, grad_w2 + weights, d, accumulate},
         {d,
          d,
          thin_rows,
          per_rank.transposed(),
          {gcn.pooled(layer), d},
          grad_w1 + weights,
          d,
          accumulate},
         {thin_rows, d, d, per_rank, {gcn.w1 + weights, d}, grad_pooled, d}});
    gcn.for_samples([&](Index b) {
      const float* back = grad_pooled + b * r * d;
      if (!layer) gcn.clear_masked(grad_x, b, d);
      gcn.for_runs(b, [&](Run run) {
        for (Index row = run.begin; row < run.end; ++row) {
          const float *x = gcn.input(layer, row), *u_row = gcn.u(row);
          float* grad = grad_sum + row * d;
          float* result = layer ? grad : grad_x + gcn.node[row] * d;
          for_lanes(d, [&](Index j, auto lanes) VRK_LAMBDA {
            const Vec total = gcn.expand(u_row, back, lanes.load(grad + j), j, lanes);
            lanes.store(result + j,
                        layer ? total * elu_slope_from_output(lanes.load(x + j)) : total);
          });
        }
        gcn.add_dots(run, gcn.input(layer, run.begin), back, grad_factor);
      });
    });
  }
}

}  // namespace vrk::VRK_ISA
