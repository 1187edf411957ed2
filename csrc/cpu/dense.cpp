// Dense layers and their gradients: out = x weight^T + bias, and the layer of modulated.h.
#include "gemm.h"
#include "modulated.h"

namespace vrk::VRK_ISA {
namespace {

// Each sample's rows share its conditions.
Modulated modulated_layer(const Call& call) {
  const Index B = call.dim("x", 0), run = call.dim("x", 1), d = call.dim("x", 2);
  const Index C = call.dim("cond", 1), e = call.dim("weight", 0);
  if (std::min({B, d, C, e}) < 1 || run < Modulated::kShortestRun) reject("x", "is too small");
  const Matrix weight{call.floats("weight", {e, 1 + C, d}), (1 + C) * d};
  return {B * run, d, e, weight, C, B, call.floats("cond", {B, C, d}), run};
}

}  // namespace

void dense_forward(const Call& call) {
  const Index m = call.dim("x", 0), k = call.dim("x", 1), n = call.dim("weight", 0);
  const Matrix x{call.floats("x", {m, k}), k}, weight{call.floats("weight", {n, k}), k};
  const float* bias = call.optional_floats("bias", {n});
  float* out = call.floats("out", {m, n});
  call.prefer_huge_pages({"out"});
  const Team team(call);
  if (bias) team.for_each(m, n, [=](Index row) { std::copy_n(bias, n, out + row * n); });
  multiply(team, {{m, n, k, x, weight.transposed(), out, n, bias != nullptr}});
}

void dense_backward(const Call& call) {
  const Index m = call.dim("x", 0), k = call.dim("x", 1), n = call.dim("weight", 0);
  const Matrix x{call.floats("x", {m, k}), k}, weight{call.floats("weight", {n, k}), k};
  const Matrix grad{call.floats("grad_out", {m, n}), n};
  float* grad_x = call.optional_floats("grad_x", {m, k});
  float* grad_weight = call.optional_floats("grad_weight", {n, k});
  const bool adds_to_x = call.integer("adds_to_x");
  call.prefer_huge_pages({"grad_x", "grad_weight"});
  multiply(Team(call), {{grad_weight ? n : 0, k, m, grad.transposed(), x, grad_weight, k},
                        {grad_x ? m : 0, k, n, grad, weight, grad_x, k, adds_to_x}});
}

void modulated_forward(const Call& call) {
  const Modulated layer = modulated_layer(call);
  call.prefer_huge_pages({"out"});
  layer.forward(Team(call), call.floats("x", {layer.rows, layer.d}),
                call.floats("out", {layer.rows, layer.e}));
}

// grad_cond must start at zero.
void modulated_backward(const Call& call) {
  const Modulated layer = modulated_layer(call);
  const Team team(call);
  call.prefer_huge_pages({"grad_x", "grad_weight"});
  const float* grad_out = call.floats("grad_out", {layer.rows, layer.e});
  layer.backward_to_layer(team, call.floats("x", {layer.rows, layer.d}), grad_out,
                          call.optional_floats("grad_weight", {layer.e, 1 + layer.C, layer.d}),
                          call.floats("grad_cond", {layer.conds, layer.C, layer.d}));
  if (float* grad_x = call.optional_floats("grad_x", {layer.rows, layer.d}))
    layer.backward_to_rows(team, grad_out, grad_x, false);
}

}  // namespace vrk::VRK_ISA
