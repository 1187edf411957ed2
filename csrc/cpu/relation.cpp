// The conditional relation, in three passes. A row is one (sample, subset, k) of one size.
//   pool       pooled[size, row] = [mean; mean * each condition], all sizes in one pass over x
//   multiply   linear[head, size] = pooled[size] W^T, with W the weight's first columns; its last
//              columns meet each distinct condition once, which gives `cond_share`
//   activate   z = linear + cond_share + bias;  out = the subsets' mean of ELU(z) * sigmoid(z_gate)
// Backward takes the transposes in reverse. With g the output's gradient over the count of subsets,
//   grad_z = g * gate * ELU'(z),   grad_z_gate = g * ELU(z) * gate * (1 - gate),
// and their sums over a condition's rows serve that condition, W's last columns and the bias.
#include <utility>
#include <vector>

#include "gemm.h"
#include "members.h"
#include "stored.h"

namespace vrk::VRK_ISA {
namespace {

struct Relation {
  const Call& call;
  const Team team{call};
  const Index B = call.dim("x", 0), n = call.dim("x", 1), K = call.dim("x", 2),
              d = call.dim("x", 3);
  const Index conds = call.dim("cond", 0), C = call.dim("cond", 1);
  const Index tables = call.dim("subsets", 0), S = call.dim("subsets", 1);
  const Index t = call.dim("subsets", 2), width = call.dim("subsets", 3), e = call.dim("weight", 1);
  // Sample b uses condition (b / cond_repeat) % conds, and likewise for subsets.
  const Index cond_repeat = call.integer("cond_repeat"),
              table_repeat = call.integer("subsets_repeat");
  const Index products = call.integer("multiplicative") ? C : 0;  // of the mean with a condition
  const Index row_width = (1 + products) * d, fan_in = row_width + C * d, rows = B * t * K;
  const Index heads = call.has("gate_weight") ? 2 : 1;  // the value, then its gate

  const float* cond = call.floats("cond", {conds, C, d});
  const std::int32_t* subsets = call.indices("subsets", {tables, S, t, width});
  const Stored weight[2] = {{call, "weight", {S, e, fan_in}},
                            {call, "gate_weight", {S, e, fan_in}, true}};
  const Scratch<> wide_weight{weight[0].narrow || weight[1].narrow ? e * fan_in : 0};
  // [mean; mean * conditions] and the linear layers' outputs, which forward keeps for backward.
  float* pooled = call.floats("pooled", {S, rows, row_width});
  float* linear = call.floats("linear", {heads, S, rows, e});

  void check() const {
    if (B && std::min({conds, tables, cond_repeat, table_repeat}) < 1)
      reject("cond or subsets", "does not cover the batch");
  }
  Index cond_of(Index b) const { return b / cond_repeat % conds; }
  const std::int32_t* subset(Index b, Index s, Index i) const {
    return subsets + ((b / table_repeat % tables * S + s) * t + i) * width;
  }
  Index row(Index s, Index b, Index i, Index k) const { return s * rows + (b * t + i) * K + k; }
  // A bfloat16 layer is widened, and lasts until the next is asked for.
  Matrix layer(Index head, Index s) const {
    if (weight[head].narrow)
      team.for_each(e, fan_in, [&](Index i) {
        weight[head].copy_to(wide_weight + i * fan_in, (s * e + i) * fan_in, fan_in);
      });
    return {weight[head].floats(s * e * fan_in, wide_weight), fan_in};
  }
  Members members() const { return {width, n, K * d}; }

  // Marks the subsets of (b, s) that have members, and returns the weight of each in their mean.
  float mark_drawn(Members& members, Index b, Index s, bool* drawn) const {
    Index count = 0;
    for (Index i = 0; i < t; ++i) count += drawn[i] = members.read(subset(b, s, i)) > 0;
    return 1.f / std::max<Index>(count, 1);
  }

  // body(b) for each sample that uses condition c, in order.
  template <class Body>
  void for_samples_of(Index c, Body body) const {
    for (Index first = c * cond_repeat; first < B; first += conds * cond_repeat)
      for (Index b = first; b < std::min(B, first + cond_repeat); ++b) body(b);
  }
};

void pool(const Relation& r) {
  const float* x = r.call.floats("x", {r.B, r.n, r.K, r.d});
  r.team.run(r.B * r.K, double(r.S) * r.t * r.width * r.d, [&](Tasks& tasks) {
    Members members = r.members();
    for (Index task; tasks.next(task);) {
      const Index b = task / r.K, k = task % r.K;
      const float* cond = r.cond + r.cond_of(b) * r.C * r.d;
      for (Index s = 0; s < r.S; ++s)
        for (Index i = 0; i < r.t; ++i) {
          float* mean = r.pooled + r.row(s, b, i, k) * r.row_width;
          const Index count = members.read(r.subset(b, s, i));
          if (!count) {
            clear(mean, r.row_width);
            continue;
          }
          members.sum(x + (b * r.n * r.K + k) * r.d, 1.f / count, mean, r.d);
          for (Index c = 0; c < r.products; ++c)
            for_lanes(r.d, [&](Index j, auto lanes) VRK_LAMBDA {
              lanes.store(mean + (1 + c) * r.d + j,
                          lanes.load(mean + j) * lanes.load(cond + c * r.d + j));
            });
        }
    }
  });
}

template <bool Gated>
void activate(const Relation& r, const float* cond_share) {
  const float* bias = r.call.floats("bias", {r.S, r.e});
  const float* gate_bias = Gated ? r.call.floats("gate_bias", {r.S, r.e}) : nullptr;
  float* out = r.call.floats("out", {r.B, r.S, r.K, r.e});
  const Index e = r.e, to_gate = r.S * r.rows * e, to_gate_share = r.S * r.conds * e;
  r.team.run(r.S * r.B, 8.0 * r.t * r.K * e, [&](Tasks& tasks) {
    Members members = r.members();
    const Scratch<bool> drawn(r.t);
    for (Index task; tasks.next(task);) {
      const Index s = task / r.B, b = task % r.B;
      const float scale = r.mark_drawn(members, b, s, drawn);
      const float* share = cond_share + (s * r.conds + r.cond_of(b)) * e;
      for (Index k = 0; k < r.K; ++k) {
        float* result = out + ((b * r.S + s) * r.K + k) * e;
        clear(result, e);
        for (Index i = 0; i < r.t; ++i) {
          if (!drawn[i]) continue;
          float* z = r.linear + r.row(s, b, i, k) * e;
          for_lanes(e, [=](Index j, auto lanes) VRK_LAMBDA {
            const Vec value =
                lanes.load(z + j) + (lanes.load(share + j) + lanes.load(bias + s * e + j));
            lanes.store(z + j, value);
            Vec activated = elu(value);
            if constexpr (Gated) {
              const Vec gate =
                  lanes.load(z + to_gate + j) +
                  (lanes.load(share + to_gate_share + j) + lanes.load(gate_bias + s * e + j));
              lanes.store(z + to_gate + j, gate);
              activated *= sigmoid(gate);
            }
            lanes.add(result + j, activated * scale);
          });
        }
      }
    }
  });
}

// Fills grad_linear, and its sums over the rows of each condition.
template <bool Gated>
void activate_backward(const Relation& r, float* grad_linear, float* grad_share) {
  const float* grad_out = r.call.floats("grad_out", {r.B, r.S, r.K, r.e});
  const Index e = r.e, to_gate = r.S * r.rows * e, to_gate_share = r.S * r.conds * e;
  r.team.run(r.S * r.conds, 8.0 * r.rows * e / std::max<Index>(r.conds, 1), [&](Tasks& tasks) {
    Members members = r.members();
    const Scratch<bool> drawn(r.t);
    for (Index task; tasks.next(task);) {
      const Index s = task / r.conds;
      float* total = grad_share + task * e;
      for (Index head = 0; head < r.heads; ++head) clear(total + head * to_gate_share, e);
      r.for_samples_of(task % r.conds, [&](Index b) {
        const float scale = r.mark_drawn(members, b, s, drawn);
        for (Index i = 0; i < r.t; ++i)
          for (Index k = 0; k < r.K; ++k) {
            const float* z = r.linear + r.row(s, b, i, k) * e;
            const float* grad = grad_out + ((b * r.S + s) * r.K + k) * e;
            float* grad_z = grad_linear + r.row(s, b, i, k) * e;
            if (!drawn[i]) {
              for (Index head = 0; head < r.heads; ++head) clear(grad_z + head * to_gate, e);
              continue;
            }
            for_lanes(e, [=](Index j, auto lanes) VRK_LAMBDA {
              const Vec value = lanes.load(z + j);
              const Exponential negative = exponential(clamp(value, -88.f, 0.f));
              Vec incoming = lanes.load(grad + j) * scale;
              if constexpr (Gated) {
                const Vec gate = sigmoid(lanes.load(z + to_gate + j));
                incoming *= gate;
                const Vec grad_gate =
                    incoming * (value > 0.f ? value : negative.minus_one()) * (1.f - gate);
                lanes.store(grad_z + to_gate + j, grad_gate);
                lanes.add(total + to_gate_share + j, grad_gate);
              }
              incoming *= negative.value();
              lanes.store(grad_z + j, incoming);
              lanes.add(total + j, incoming);
            });
          }
      });
    }
  });
}

// `grad_scale` is the conditions' gradient through the products, for each (sample, k).
void pool_backward(const Relation& r, float* grad_pooled) {
  float* grad_x = r.call.floats("grad_x", {r.B, r.n, r.K, r.d});
  float* grad_scale = r.call.floats("grad_scale", {r.B, r.K, r.products, r.d});
  r.team.run(r.B * r.K, double(r.S) * r.t * r.width * r.d, [&](Tasks& tasks) {
    Members members = r.members();
    for (Index task; tasks.next(task);) {
      const Index b = task / r.K, k = task % r.K, d = r.d;
      const float* cond = r.cond + r.cond_of(b) * r.C * d;
      float* grad_objects = grad_x + (b * r.n * r.K + k) * d;
      float* grad_cond = grad_scale + task * r.products * d;
      for (Index i = 0; i < r.n; ++i) clear(grad_objects + i * r.K * d, d);
      clear(grad_cond, r.products * d);
      for (Index s = 0; s < r.S; ++s)
        for (Index i = 0; i < r.t; ++i) {
          const Index count = members.read(r.subset(b, s, i));
          if (!count) continue;
          const float* mean = r.pooled + r.row(s, b, i, k) * r.row_width;
          float* grad = grad_pooled + r.row(s, b, i, k) * r.row_width;
          for (Index c = 0; c < r.products; ++c)
            for_lanes(d, [=](Index j, auto lanes) VRK_LAMBDA {
              const Vec incoming = lanes.load(grad + (1 + c) * d + j);
              lanes.add(grad + j, incoming * lanes.load(cond + c * d + j));
              lanes.add(grad_cond + c * d + j, incoming * lanes.load(mean + j));
            });
          members.spread(grad, 1.f / count, grad_objects, d);
        }
    }
  });
}

void multiply(const Team& team, const std::vector<Product>& products) {
  multiply(team, products.data(), static_cast<Index>(products.size()));
}

}  // namespace

void relation_forward(const Call& call) {
  const Relation r{call};
  r.check();
  call.prefer_huge_pages({"pooled", "linear", "cond_share", "out"});
  float* cond_share = call.floats("cond_share", {r.heads, r.S, r.conds, r.e});
  pool(r);
  std::vector<Product> products;
  for (Index s = 0; s < r.S; ++s)
    for (Index head = 0; head < r.heads; ++head) {
      const Matrix weight = r.layer(head, s).transposed();
      const Index layer = head * r.S + s;
      const Index cond_width = r.C * r.d;
      const Matrix pooled{r.pooled + s * r.rows * r.row_width, r.row_width};
      float* linear = r.linear + layer * r.rows * r.e;
      float* share = cond_share + layer * r.conds * r.e;
      products.push_back({r.rows, r.e, r.row_width, pooled, weight, linear, r.e});
      products.push_back({r.conds,
                          r.e,
                          cond_width,
                          {r.cond, cond_width},
                          weight.from(r.row_width, 0),
                          share,
                          r.e});
      // The next bfloat16 layer is widened into the same scratch, so this one cannot wait.
      if (r.weight[head].narrow) multiply(r.team, std::exchange(products, {}));
    }
  multiply(r.team, products);
  r.heads == 2 ? activate<true>(r, cond_share) : activate<false>(r, cond_share);
}

void relation_backward(const Call& call) {
  const Relation r{call};
  r.check();
  call.prefer_huge_pages(
      {"grad_linear", "grad_share", "grad_pooled", "grad_weight", "grad_gate_weight", "grad_x"});
  const Index cond_width = r.C * r.d;
  float* grad_linear = call.floats("grad_linear", {r.heads, r.S, r.rows, r.e});
  float* grad_share = call.floats("grad_share", {r.heads, r.S, r.conds, r.e});
  float* grad_pooled = call.floats("grad_pooled", {r.S, r.rows, r.row_width});
  float* grad_cond = call.floats("grad_cond", {r.conds, cond_width});
  const Stored grad_weight[2] = {{call, "grad_weight", {r.S, r.e, r.fan_in}, true},
                                 {call, "grad_gate_weight", {r.S, r.e, r.fan_in}, true}};
  const Scratch<> wide_grad(grad_weight[0].narrow || grad_weight[1].narrow ? r.e * r.fan_in : 0);
  r.heads == 2 ? activate_backward<true>(r, grad_linear, grad_share)
               : activate_backward<false>(r, grad_linear, grad_share);

  clear(grad_cond, r.conds * cond_width);
  for (Index s = 0; s < r.S; ++s)
    for (Index head = 0; head < r.heads; ++head) {
      const Index layer = head * r.S + s;
      const Matrix weight = r.layer(head, s);
      const Matrix per_row{grad_linear + layer * r.rows * r.e, r.e};
      const Matrix per_cond{grad_share + layer * r.conds * r.e, r.e};
      std::vector<Product> products{{r.rows, r.row_width, r.e, per_row, weight,
                                     grad_pooled + s * r.rows * r.row_width, r.row_width, head > 0},
                                    {r.conds, cond_width, r.e, per_cond,
                                     weight.from(0, r.row_width), grad_cond, cond_width, true}};
      if (grad_weight[head]) {
        float* grad_layer = grad_weight[head].floats(s * r.e * r.fan_in, wide_grad);
        const Matrix pooled{r.pooled + s * r.rows * r.row_width, r.row_width};
        products.insert(products.begin(), {r.e, r.row_width, r.rows, per_row.transposed(), pooled,
                                           grad_layer, r.fan_in});
        products.push_back({r.e,
                            cond_width,
                            r.conds,
                            per_cond.transposed(),
                            {r.cond, cond_width},
                            grad_layer + r.row_width,
                            r.fan_in});
      }
      multiply(r.team, products);
      if (grad_weight[head].narrow)
        r.team.for_each(r.e, r.fan_in, [&](Index i) {
          grad_weight[head].copy_from(wide_grad + i * r.fan_in, (s * r.e + i) * r.fan_in, r.fan_in);
        });
    }
  pool_backward(r, grad_pooled);

  const float* grad_scale = call.floats("grad_scale", {r.B, r.K, r.products, r.d});
  if (r.products)
    r.team.for_each(r.conds, double(r.K) * cond_width, [&](Index c) {
      r.for_samples_of(c, [&](Index b) {
        for (Index k = 0; k < r.K; ++k)
          add_scaled(grad_cond + c * cond_width, grad_scale + (b * r.K + k) * cond_width, 1,
                     cond_width);
      });
    });
}

}  // namespace vrk::VRK_ISA
