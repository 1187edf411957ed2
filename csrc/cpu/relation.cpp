// The conditional relation, in three passes. A row is one (sample, subset, k) of one size.
//
// - Pool: pooled[size, row] = [mean; mean * each condition].
// - Multiply: linear[head, size] = pooled[size] W^T, with W the weight's first columns. Its last
//   columns meet each distinct condition once, which gives `cond_share`. Where enough rows share a
//   condition, only the means are pooled, and modulated.cpp folds the condition into W.
// - Activate: z = linear + cond_share + bias, and out = the subsets' mean of ELU(z)
// sigmoid(z_gate).
//
// Backward takes the transposes in reverse. With g the output's gradient over the count of subsets,
//   grad_z = g * gate * ELU'(z),   grad_z_gate = g * ELU(z) * gate * (1 - gate),
// and their sums over a condition's rows serve that condition, W's last columns and the bias.
//
// The passes take a few sizes at a time, called a stage, so that their buffers are small and stay
// in the cache. Only z is kept for backward, which pools again.
#include <utility>
#include <vector>

#include "gemm.h"
#include "members.h"
#include "modulated.h"
#include "relation_sizes.h"
#include "stored.h"

namespace vrk::VRK_ISA {
namespace {

// Of the sizes from `first` to `end`. A stage's buffers count their sizes from `first`.
struct Stage {
  Index first, end;
  Index sizes() const { return end - first; }
};

struct Relation : RelationSizes {
  using RelationSizes::RelationSizes;

  const Index width = call.dim("subsets", 3), e = call.dim("weight", 1);
  const bool multiplicative = call.integer("multiplicative");
  const Index cond_width = C * d;
  const Index row_columns =
      d + multiplicative * cond_width;  // of the weight, before the conditions'
  const Index fan_in = row_columns + cond_width;
  const Index run = cond_repeat * t * K;  // consecutive rows with one condition
  const bool folds = multiplicative && run >= Modulated::kShortestRun && rows && cond_width && e;
  const Index products = multiplicative && !folds ? C : 0;  // of the mean with a condition
  const Index row_width = (1 + products) * d;               // of `pooled`
  const Index heads = call.has("gate_weight") ? 2 : 1;      // the value, then its gate

  const float* cond = call.floats("cond", {conds, C, d});
  const std::int32_t* subsets = call.indices("subsets", {tables, S, t, width});
  const Stored weight[2] = {{call, "weight", {S, e, fan_in}},
                            {call, "gate_weight", {S, e, fan_in}, true}};
  const Scratch<> wide_weight{weight[0].narrow || weight[1].narrow ? e * fan_in : 0};
  const Index stage_sizes = sizes_in_a_stage();
  const Scratch<> pooled{stage_sizes * rows * row_width};
  float* linear = call.floats("linear", {heads, S, rows, e});

  // Each stage passes over x, so there are few. A small call has one.
  Index sizes_in_a_stage() const {
    constexpr Index kMostStages = 6, kSmallBuffer = 1 << 16;
    const Index small = kSmallBuffer / std::max<Index>(1, rows * std::max(row_width, e));
    return std::min(S, std::max(small, ceil_div(S, kMostStages)));
  }
  template <class Body>
  void for_stages(Body body) const {
    for (Index s = 0; s < S; s += stage_sizes) body(Stage{s, std::min(S, s + stage_sizes)});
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
  Modulated modulated(Matrix layer) const { return {rows, d, e, layer, C, conds, cond, run}; }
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

void pool(const Relation& r, Stage stage) {
  const float* x = r.call.floats("x", {r.B, r.n, r.K, r.d});
  r.team.run(r.B * r.K, double(stage.sizes()) * r.t * r.width * r.d, [&](Tasks& tasks) {
    Members members = r.members();
    for (Index task; tasks.next(task);) {
      const Index b = task / r.K, k = task % r.K;
      const float* cond = r.cond + r.cond_of(b) * r.cond_width;
      for (Index s = stage.first; s < stage.end; ++s)
        for (Index i = 0; i < r.t; ++i) {
          float* mean = r.pooled + r.row(s - stage.first, b, i, k) * r.row_width;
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

void multiply(const Team& team, const std::vector<Product>& products) {
  multiply(team, products.data(), static_cast<Index>(products.size()));
}

// Fills `linear`, and cond_share[head, size, condition].
void multiply_forward(const Relation& r, Stage stage, float* cond_share) {
  const Matrix cond{r.cond, r.cond_width};
  std::vector<Product> products;
  for (Index s = stage.first; s < stage.end; ++s)
    for (Index head = 0; head < r.heads; ++head) {
      const Matrix weight = r.layer(head, s);
      const Matrix pooled{r.pooled + (s - stage.first) * r.rows * r.row_width, r.row_width};
      float* linear = r.linear + (head * r.S + s) * r.rows * r.e;
      float* share = cond_share + (head * r.stage_sizes + s - stage.first) * r.conds * r.e;
      if (r.folds)
        r.modulated(weight).forward(r.team, pooled.data, linear);
      else
        products.push_back({r.rows, r.e, r.row_width, pooled, weight.transposed(), linear, r.e});
      const Matrix for_cond = weight.from(0, r.row_columns).transposed();
      products.push_back({r.conds, r.e, r.cond_width, cond, for_cond, share, r.e});
      // The next bfloat16 layer is widened into the same scratch, so this one cannot wait.
      if (r.weight[head].narrow) multiply(r.team, std::exchange(products, {}));
    }
  multiply(r.team, products);
}

// Turns `linear` into z, and fills the output.
template <bool Gated>
void activate(const Relation& r, Stage stage, const float* cond_share) {
  const float* bias = r.call.floats("bias", {r.S, r.e});
  const float* gate_bias = Gated ? r.call.floats("gate_bias", {r.S, r.e}) : nullptr;
  float* out = r.call.floats("out", {r.B, r.S, r.K, r.e});
  const Index e = r.e, to_gate = r.S * r.rows * e, to_gate_share = r.stage_sizes * r.conds * e;
  r.team.run(stage.sizes() * r.B, 8.0 * r.t * r.K * e, [&](Tasks& tasks) {
    Members members = r.members();
    const Scratch<bool> drawn(r.t);
    for (Index task; tasks.next(task);) {
      const Index s = stage.first + task / r.B, b = task % r.B;
      const float scale = r.mark_drawn(members, b, s, drawn);
      const float* share = cond_share + ((s - stage.first) * r.conds + r.cond_of(b)) * e;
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

// What backward writes: the inputs' gradients, and one stage's buffers.
struct Gradients {
  const Relation& r;
  float* x = r.call.floats("grad_x", {r.B, r.n, r.K, r.d});
  float* cond = r.call.floats("grad_cond", {r.conds, r.cond_width});
  float* bias[2] = {r.call.floats("grad_bias", {r.S, r.e}),
                    r.heads == 2 ? r.call.floats("grad_gate_bias", {r.S, r.e}) : nullptr};
  const Stored weight[2] = {{r.call, "grad_weight", {r.S, r.e, r.fan_in}, true},
                            {r.call, "grad_gate_weight", {r.S, r.e, r.fan_in}, true}};
  const Scratch<> wide_weight{weight[0].narrow || weight[1].narrow ? r.e * r.fan_in : 0};
  const Scratch<> z{r.heads * r.stage_sizes * r.rows * r.e};
  const Scratch<> cond_share{r.heads * r.stage_sizes * r.conds * r.e};
  const Scratch<> pooled{r.stage_sizes * r.rows * r.row_width};
  // The conditions' gradient through their products with the means, for each (sample, k).
  const Scratch<> cond_by_row{r.B * r.K * r.products * r.d};
};

// Fills grad.z, and its sums over the rows of each condition.
template <bool Gated>
void activate_backward(const Relation& r, Stage stage, const Gradients& grad) {
  const float* grad_out = r.call.floats("grad_out", {r.B, r.S, r.K, r.e});
  const Index e = r.e, to_gate = r.S * r.rows * e;
  const Index to_gate_grad = r.stage_sizes * r.rows * e;
  const Index to_gate_share = r.stage_sizes * r.conds * e;
  const double work = 8.0 * r.rows * e / std::max<Index>(r.conds, 1);
  r.team.run(stage.sizes() * r.conds, work, [&](Tasks& tasks) {
    Members members = r.members();
    const Scratch<bool> drawn(r.t);
    for (Index task; tasks.next(task);) {
      const Index s = stage.first + task / r.conds;
      float* total = grad.cond_share + task * e;
      for (Index head = 0; head < r.heads; ++head) clear(total + head * to_gate_share, e);
      r.for_samples_of(task % r.conds, [&](Index b) {
        const float scale = r.mark_drawn(members, b, s, drawn);
        for (Index i = 0; i < r.t; ++i)
          for (Index k = 0; k < r.K; ++k) {
            const float* z = r.linear + r.row(s, b, i, k) * e;
            const float* grad_mean = grad_out + ((b * r.S + s) * r.K + k) * e;
            float* grad_z = grad.z + r.row(s - stage.first, b, i, k) * e;
            if (!drawn[i]) {
              for (Index head = 0; head < r.heads; ++head) clear(grad_z + head * to_gate_grad, e);
              continue;
            }
            for_lanes(e, [=](Index j, auto lanes) VRK_LAMBDA {
              const Vec value = lanes.load(z + j);
              const Exponential negative = exponential(clamp(value, -88.f, 0.f));
              Vec incoming = lanes.load(grad_mean + j) * scale;
              if constexpr (Gated) {
                const Vec gate = sigmoid(lanes.load(z + to_gate + j));
                incoming *= gate;
                const Vec grad_gate =
                    incoming * (value > 0.f ? value : negative.minus_one()) * (1.f - gate);
                lanes.store(grad_z + to_gate_grad + j, grad_gate);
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

// One layer's gradients, and its share of those of the pooled rows and the conditions.
void multiply_backward(const Relation& r, Stage stage, Index head, Index s, const Gradients& grad) {
  const Index size = s - stage.first, layer = head * r.stage_sizes + size;
  const Matrix weight = r.layer(head, s);
  const Matrix cond{r.cond, r.cond_width};
  const Matrix pooled{r.pooled + size * r.rows * r.row_width, r.row_width};
  const Matrix per_row{grad.z + layer * r.rows * r.e, r.e};
  const Matrix per_cond{grad.cond_share + layer * r.conds * r.e, r.e};
  float* grad_pooled = grad.pooled + size * r.rows * r.row_width;
  const Stored& stored = grad.weight[head];
  float* grad_layer = stored ? stored.floats(s * r.e * r.fan_in, grad.wide_weight) : nullptr;

  std::vector<Product> products;
  if (r.folds) {
    r.modulated(weight).backward_to_layer(r.team, pooled.data, per_row.data, grad_layer, grad.cond);
    r.modulated(weight).backward_to_rows(r.team, per_row.data, grad_pooled, head > 0);
  } else {
    if (grad_layer)
      products.push_back(
          {r.e, r.row_width, r.rows, per_row.transposed(), pooled, grad_layer, r.fan_in});
    products.push_back(
        {r.rows, r.row_width, r.e, per_row, weight, grad_pooled, r.row_width, head > 0});
  }
  const Matrix for_cond = weight.from(0, r.row_columns);
  products.push_back(
      {r.conds, r.cond_width, r.e, per_cond, for_cond, grad.cond, r.cond_width, true});
  if (grad_layer) {
    float* grad_for_cond = grad_layer + r.row_columns;
    products.push_back(
        {r.e, r.cond_width, r.conds, per_cond.transposed(), cond, grad_for_cond, r.fan_in});
  }
  multiply(r.team, products);
  if (stored.narrow)
    r.team.for_each(r.e, r.fan_in, [&](Index i) {
      stored.copy_from(grad.wide_weight + i * r.fan_in, (s * r.e + i) * r.fan_in, r.fan_in);
    });
}

void sum_bias_gradients(const Relation& r, Stage stage, const Gradients& grad) {
  r.team.for_each(r.heads * stage.sizes(), double(r.conds) * r.e, [&](Index task) {
    const Index head = task % r.heads, size = task / r.heads;
    const float* per_cond = grad.cond_share + (head * r.stage_sizes + size) * r.conds * r.e;
    sum_columns(per_cond, r.conds, r.e, grad.bias[head] + (stage.first + size) * r.e);
  });
}

// Adds to grad.x and grad.cond_by_row, which the first stage clears.
void pool_backward(const Relation& r, Stage stage, const Gradients& grad) {
  r.team.run(r.B * r.K, double(stage.sizes() * r.t * r.width + r.n) * r.d, [&](Tasks& tasks) {
    Members members = r.members();
    for (Index task; tasks.next(task);) {
      const Index b = task / r.K, k = task % r.K, d = r.d;
      const float* cond = r.cond + r.cond_of(b) * r.cond_width;
      float* grad_objects = grad.x + (b * r.n * r.K + k) * d;
      float* grad_cond = grad.cond_by_row + task * r.products * d;
      if (stage.first == 0) {
        for (Index i = 0; i < r.n; ++i) clear(grad_objects + i * r.K * d, d);
        clear(grad_cond, r.products * d);
      }
      for (Index s = stage.first; s < stage.end; ++s)
        for (Index i = 0; i < r.t; ++i) {
          const Index count = members.read(r.subset(b, s, i));
          if (!count) continue;
          const Index row = r.row(s - stage.first, b, i, k);
          const float* mean = r.pooled + row * r.row_width;
          float* grad_mean = grad.pooled + row * r.row_width;
          for (Index c = 0; c < r.products; ++c)
            for_lanes(d, [=](Index j, auto lanes) VRK_LAMBDA {
              const Vec incoming = lanes.load(grad_mean + (1 + c) * d + j);
              lanes.add(grad_mean + j, incoming * lanes.load(cond + c * d + j));
              lanes.add(grad_cond + c * d + j, incoming * lanes.load(mean + j));
            });
          members.spread(grad_mean, 1.f / count, grad_objects, d);
        }
    }
  });
}

}  // namespace

void relation_forward(const Call& call) {
  const Relation r(call);
  call.prefer_huge_pages({"linear", "out"});
  const Scratch<> cond_share(r.heads * r.stage_sizes * r.conds * r.e);
  r.for_stages([&](Stage stage) {
    pool(r, stage);
    multiply_forward(r, stage, cond_share);
    r.heads == 2 ? activate<true>(r, stage, cond_share) : activate<false>(r, stage, cond_share);
  });
}

void relation_backward(const Call& call) {
  const Relation r(call);
  call.prefer_huge_pages({"grad_weight", "grad_gate_weight", "grad_x"});
  const Gradients grad{r};
  clear(grad.cond, r.conds * r.cond_width);
  if (r.S == 0) pool_backward(r, {0, 0}, grad);
  r.for_stages([&](Stage stage) {
    pool(r, stage);
    r.heads == 2 ? activate_backward<true>(r, stage, grad)
                 : activate_backward<false>(r, stage, grad);
    sum_bias_gradients(r, stage, grad);
    for (Index s = stage.first; s < stage.end; ++s)
      for (Index head = 0; head < r.heads; ++head) multiply_backward(r, stage, head, s, grad);
    pool_backward(r, stage, grad);
  });
  if (r.products)
    r.team.for_each(r.conds, double(r.K) * r.cond_width, [&](Index c) {
      r.for_samples_of(c, [&](Index b) {
        for (Index k = 0; k < r.K; ++k)
          add_scaled(grad.cond + c * r.cond_width, grad.cond_by_row + (b * r.K + k) * r.cond_width,
                     1, r.cond_width);
      });
    });
}

}  // namespace vrk::VRK_ISA
