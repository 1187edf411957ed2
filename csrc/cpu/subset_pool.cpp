// A task is one sample's slice of the features, small enough for all its objects to stay in cache.
#include "members.h"

namespace vrk::VRK_ISA {
namespace {

enum Reduce { kMean, kSum, kMax };
constexpr Index kSlice = 512;

struct Pool {
  const Call& call;
  const Index B = call.dim("x", 0), n = call.dim("x", 1), F = call.dim("x", 2);
  const Index tables = call.dim("subsets", 0) == 1 ? 1 : B;
  const Index rows = call.dim("subsets", 1), width = call.dim("subsets", 2);
  const Index reduce = call.integer("reduce");
  const std::int32_t* subsets = call.indices("subsets", {tables, rows, width});

  // body(members, sample, first feature, features)
  template <class Body>
  void for_slices(Body body) const {
    const Index slices = ceil_div(F, kSlice);
    Team(call).run(B * slices, double(rows) * width * std::min(F, kSlice), [&](Tasks& tasks) {
      Members members(width, n, F);
      for (Index task; tasks.next(task);) {
        const Index first = task % slices * kSlice;
        body(members, task / slices, first, std::min(kSlice, F - first));
      }
    });
  }

  const std::int32_t* row(Index b, Index r) const {
    return subsets + (b % tables * rows + r) * width;
  }
  float scale(Index count) const { return reduce == kMean && count ? 1.f / count : 1.f; }
};

template <class Lanes>
VRK_INLINE Vec maximum(const Members& members, const float* x, Lanes lanes) {
  Vec top = splat(-kInfinity);
  for (Index member : members) {
    const Vec v = lanes.load(x + member);
    top = v != v ? v : at_least(top, v);
  }
  return top;
}

// Ties share the gradient, as in torch.amax.
void spread_to_maxima(const Members& members, const float* x, const float* grad, float* grad_x,
                      Index n) {
  for_lanes(n, [&](Index i, auto lanes) VRK_LAMBDA {
    const Vec top = maximum(members, x + i, lanes);
    Vec ties{};
    for (Index member : members) ties += lanes.load(x + member + i) == top ? splat(1) : Vec{};
    const Vec share = lanes.load(grad + i) / ties, otherwise = top != top ? top : Vec{};
    for (Index member : members)
      lanes.add(grad_x + member + i, lanes.load(x + member + i) == top ? share : otherwise);
  });
}

}  // namespace

void subset_pool_forward(const Call& call) {
  const Pool pool{call};
  const float* x = call.floats("x", {pool.B, pool.n, pool.F});
  float* out = call.floats("out", {pool.B, pool.rows, pool.F});
  call.prefer_huge_pages({"out"});
  pool.for_slices([&](Members& members, Index b, Index first, Index features) {
    const float* objects = x + b * pool.n * pool.F + first;
    for (Index r = 0; r < pool.rows; ++r) {
      float* result = out + (b * pool.rows + r) * pool.F + first;
      const Index count = members.read(pool.row(b, r));
      if (pool.reduce == kMax && count)
        for_lanes(features, [&](Index i, auto lanes) VRK_LAMBDA {
          lanes.store(result + i, maximum(members, objects + i, lanes));
        });
      else
        members.sum(objects, pool.scale(count), result, features);
    }
  });
}

void subset_pool_backward(const Call& call) {
  const Pool pool{call};
  const float* x = call.floats("x", {pool.B, pool.n, pool.F});
  const float* grad_out = call.floats("grad_out", {pool.B, pool.rows, pool.F});
  float* grad_x = call.floats("grad_x", {pool.B, pool.n, pool.F});
  call.prefer_huge_pages({"grad_x"});
  pool.for_slices([&](Members& members, Index b, Index first, Index features) {
    const Index objects = b * pool.n * pool.F + first;
    for (Index i = 0; i < pool.n; ++i) clear(grad_x + objects + i * pool.F, features);
    for (Index r = 0; r < pool.rows; ++r) {
      const float* grad = grad_out + (b * pool.rows + r) * pool.F + first;
      const Index count = members.read(pool.row(b, r));
      if (pool.reduce == kMax)
        spread_to_maxima(members, x + objects, grad, grad_x + objects, features);
      else
        members.spread(grad, pool.scale(count), grad_x + objects, features);
    }
  });
}

}  // namespace vrk::VRK_ISA
