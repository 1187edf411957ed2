// A dense layer, out = x weight^T + bias, and its gradients.
#include "gemm.h"

namespace vrk::VRK_ISA {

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
  call.prefer_huge_pages({"grad_x", "grad_weight"});
  multiply(Team(call), {{grad_weight ? n : 0, k, m, grad.transposed(), x, grad_weight, k},
                        {grad_x ? m : 0, k, n, grad, weight, grad_x, k}});
}

}  // namespace vrk::VRK_ISA
