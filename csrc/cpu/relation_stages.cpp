// The conditional relation of relation.cpp in bfloat16, as the stages between PyTorch's products.
// `ops/conditional_relation/cpu_bfloat16.py` calls them, and has the algebra and the layouts.
#include "bfloat_rows.h"
#include "members.h"
#include "relation_sizes.h"
#include "stored.h"

namespace vrk::VRK_ISA {
namespace {

struct Relation : RelationSizes {
  using RelationSizes::RelationSizes;

  const Index places = call.dim("subsets", 3), e = call.dim("bias", 1);
  const bool joined = call.integer("joined");  // `pooled` ends with the conditions
  const Index products = call.integer("multiplicative") ? C : 0;  // of the mean with a condition
  const Index pooled_width = (1 + products + joined * C) * d;
  const Index heads = call.has("gate_bias") ? 2 : 1;
  const Index wide_d = round_up(d, kBlock), wide_e = round_up(e, kBlock);  // of scratch rows

  const Bfloat16* cond = bfloats(call, "cond", {conds, C, d});
  const std::int32_t* subsets = call.indices("subsets", {tables, S, t, places});
  const Bfloat16* bias[2] = {bfloats(call, "bias", {S, e}),
                             bfloats(call, "gate_bias", {S, e}, true)};

  Bfloat16* like_x(std::string_view name) const { return bfloats(call, name, {B, n, K, d}); }
  Bfloat16* like_out(std::string_view name) const { return bfloats(call, name, {B, S, K, e}); }
  Bfloat16* like_pooled(std::string_view name) const {
    return bfloats(call, name, {S, rows, pooled_width});
  }
  Bfloat16* like_linear(std::string_view name) const {
    return bfloats(call, name, {S, rows, heads * e});
  }
  Bfloat16* like_share(std::string_view name) const {
    return joined ? nullptr : bfloats(call, name, {S, conds, heads * e});
  }

  Index cond_of(Index b) const { return b / cond_repeat % conds; }
  const std::int32_t* draws(Index b) const {
    return subsets + b / table_repeat % tables * S * t * places;
  }
  Index row(Index s, Index b, Index i, Index k) const { return s * rows + (b * t + i) * K + k; }
  Members members() const { return {places, n, wide_d}; }

  // Marks the subsets of (b, s) that have members, and returns the weight of each in their mean.
  float mark_drawn(Members& members, Index b, Index s, bool* drawn) const {
    const std::int32_t* first = draws(b) + s * t * places;
    Index count = 0;
    for (Index i = 0; i < t; ++i) count += drawn[i] = members.read(first + i * places) > 0;
    return 1.f / std::max<Index>(count, 1);
  }

  // shift[head] = the bias plus condition c's share, which all of its rows add to `linear`.
  void fill_shift(const Bfloat16* share, Index s, Index c, float* shift) const {
    for (Index head = 0; head < heads; ++head) {
      const Bfloat16* own = advance(share, ((s * conds + c) * heads + head) * e);
      for_blocks(e,
                 [=, from = bias[head] + s * e, to = shift + head * wide_e](auto place) VRK_LAMBDA {
                   place.write(to, own ? place.read(from) + place.read(own) : place.read(from));
                 });
    }
  }

  // body(b) for each sample that uses condition c, in order.
  template <class Body>
  void for_samples_of(Index c, Body body) const {
    for (Index first = c * cond_repeat; B && first < B; first += conds * cond_repeat)
      for (Index b = first; b < std::min(B, first + cond_repeat); ++b) body(b);
  }
};

template <bool Gated>
void activate(const Relation& r) {
  const Bfloat16 *linear = r.like_linear("linear"), *share = r.like_share("share");
  Bfloat16* out = r.like_out("out");
  const Index e = r.e, wide_e = r.wide_e, t = r.t, next_draw = r.K * r.heads * e;
  r.team.run(r.S * r.B, 8.0 * t * r.K * e, [&](Tasks& tasks) {
    Members members = r.members();
    const Scratch<bool> drawn(t);
    const Scratch<> shift(r.heads * wide_e);
    for (Index task; tasks.next(task);) {
      const Index s = task / r.B, b = task % r.B;
      const float scale = r.mark_drawn(members, b, s, drawn);
      r.fill_shift(share, s, r.cond_of(b), shift);
      for (Index k = 0; k < r.K; ++k) {
        const Bfloat16* first = linear + r.row(s, b, 0, k) * r.heads * e;
        Bfloat16* result = out + ((b * r.S + s) * r.K + k) * e;
        for_blocks(e, [=, drawn = +drawn, shift = +shift](auto place) VRK_LAMBDA {
          Block total{};
          for (Index i = 0; i < t; ++i) {
            if (!drawn[i]) continue;
            const Bfloat16* z = first + i * next_draw;
            Block value = Elu(place.read(z) + place.read(shift)).value;
            if constexpr (Gated)
              value = value * sigmoid(place.read(z + e) + place.read(shift + wide_e));
            total = total + value;
          }
          place.write(result, total * scale);
        });
      }
    }
  });
}

template <bool Gated>
void activate_backward(const Relation& r) {
  const Bfloat16 *linear = r.like_linear("linear"), *share = r.like_share("share");
  const Bfloat16* grad_out = r.like_out("grad_out");
  Bfloat16 *grad_linear = r.like_linear("grad_linear"), *grad_share = r.like_share("grad_share");
  const Index e = r.e, wide_e = r.wide_e;
  r.team.run(r.S * r.conds, 8.0 * r.rows * e / std::max<Index>(r.conds, 1), [&](Tasks& tasks) {
    Members members = r.members();
    const Scratch<bool> drawn(r.t);
    const Scratch<> shift(r.heads * wide_e), total(r.heads * wide_e);
    for (Index task; tasks.next(task);) {
      const Index s = task / r.conds, c = task % r.conds;
      r.fill_shift(share, s, c, shift);
      clear(total, r.heads * wide_e);
      r.for_samples_of(c, [&](Index b) {
        const float scale = r.mark_drawn(members, b, s, drawn);
        for (Index i = 0; i < r.t; ++i)
          for (Index k = 0; k < r.K; ++k) {
            const Bfloat16* z = linear + r.row(s, b, i, k) * r.heads * e;
            const Bfloat16* grad_mean = grad_out + ((b * r.S + s) * r.K + k) * e;
            Bfloat16* grad_z = grad_linear + (z - linear);
            if (!drawn[i]) {
              clear(grad_z, r.heads * e);
              continue;
            }
            for_blocks(e, [=, shift = +shift, total = +total](auto place) VRK_LAMBDA {
              const Elu elu(place.read(z) + place.read(shift));
              Block incoming = place.read(grad_mean) * scale;
              if constexpr (Gated) {
                const Block gate = sigmoid(place.read(z + e) + place.read(shift + wide_e));
                incoming = incoming * gate;
                const Block to_gate = (incoming - incoming * gate) * elu.value;
                place.write(grad_z + e, to_gate);
                place.add(total + wide_e, to_gate);
              }
              place.write(grad_z, incoming * elu.slope);
              place.add(total, incoming * elu.slope);
            });
          }
      });
      for (Index head = 0; grad_share && head < r.heads; ++head)
        convert_row(total + head * wide_e, grad_share + (task * r.heads + head) * e, e);
    }
  });
}

// Calls copy(head's weight, offset in it, packed row, length) for the rows of a run of sizes.
template <class Copy>
void for_packed_rows(const Call& call, Copy copy) {
  const char* const any = call.has("weight") ? "weight" : "gate_weight";
  const Index S = call.dim(any, 0), e = call.dim(any, 1), fan_in = call.dim(any, 2);
  const Index first = call.integer("first"), sizes = call.dim("for_pooled", 0);
  const Index heads = call.integer("heads"), split = call.dim("for_pooled", 2);
  if (first < 0 || first + sizes > S || split > fan_in || heads > 2)
    reject("for_pooled", "is not a part of the weight");
  const Stored weight[2] = {{call, "weight", {S, e, fan_in}, true},
                            {call, "gate_weight", {S, e, fan_in}, true}};
  const Stored for_pooled{call, "for_pooled", {sizes, heads * e, split}};
  const Stored for_cond{call, "for_cond", {sizes, heads * e, fan_in - split}, split == fan_in};
  Team(call).for_each(sizes * heads * e, fan_in / 4, [&](Index row) {
    const Stored& whole = weight[row / e % heads];
    const Index at = ((first + row / e / heads) * e + row % e) * fan_in;
    if (!whole) return;
    if (row % e + 2 < e) fetch(whole.address(at + 2 * fan_in), fan_in * (whole.narrow ? 2 : 4));
    copy(whole, at, for_pooled, row * split, split);
    if (for_cond) copy(whole, at + split, for_cond, row * (fan_in - split), fan_in - split);
  });
}

void copy_elements(const Stored& from, Index from_at, const Stored& to, Index to_at, Index n) {
  if (from.narrow && to.narrow)
    std::memcpy(to.address(to_at), from.address(from_at), n * sizeof(Bfloat16));
  else if (from.narrow)
    from.copy_to(to.floats(to_at, nullptr), from_at, n);
  else
    to.copy_from(from.floats(from_at, nullptr), to_at, n);
}

}  // namespace

void relation_pack(const Call& call) { for_packed_rows(call, copy_elements); }

// The reverse, for gradients. A head whose weight is absent is passed over.
void relation_unpack(const Call& call) {
  if (call.integer("first") == 0) call.prefer_huge_pages({"weight", "gate_weight"});
  for_packed_rows(call, [](const Stored& whole, Index at, const Stored& part, Index part_at,
                           Index n) { copy_elements(part, part_at, whole, at, n); });
}

// A task widens one row of each of a sample's objects, and pools it for all draws.
void relation_pool(const Call& call) {
  const Relation r{call};
  call.prefer_huge_pages({"pooled", "linear", "out"});
  const Bfloat16* x = r.like_x("x");
  Bfloat16* pooled = r.like_pooled("pooled");
  const Index d = r.d;
  r.team.run(r.B * r.K, double(r.S * r.t * r.places + r.n) * d, [&](Tasks& tasks) {
    Members members = r.members();
    const Scratch<> objects(r.n * r.wide_d), mean(r.wide_d);
    for (Index task; tasks.next(task);) {
      const Index b = task / r.K, k = task % r.K;
      const Bfloat16* cond = r.cond + r.cond_of(b) * r.C * d;
      const std::int32_t* subset = r.draws(b);
      for (Index i = 0; i < r.n; ++i)
        convert_row(x + ((b * r.n + i) * r.K + k) * d, objects + i * r.wide_d, d);
      for (Index s = 0; s < r.S; ++s)
        for (Index i = 0; i < r.t; ++i, subset += r.places) {
          Bfloat16* row = pooled + r.row(s, b, i, k) * r.pooled_width;
          const Index count = members.read(subset);
          if (!count) {
            clear(row, r.pooled_width);
            continue;
          }
          members.sum(objects, 1.f / count, mean, r.wide_d);
          convert_row(+mean, row, d);
          for (Index c = 0; c < r.products; ++c)
            for_blocks(d, [=, mean = +mean](auto place) VRK_LAMBDA {
              place.write(row + (1 + c) * d, place.read(mean) * place.read(cond + c * d));
            });
          if (r.joined) std::copy_n(cond, r.C * d, row + (1 + r.products) * d);
        }
    }
  });
}

void relation_activate(const Call& call) {
  const Relation r{call};
  r.heads == 2 ? activate<true>(r) : activate<false>(r);
}

// Fills grad_linear, and grad_share with its sums over the rows of each condition.
void relation_activate_backward(const Call& call) {
  const Relation r{call};
  call.prefer_huge_pages({"grad_linear", "grad_pooled", "grad_weight"});
  r.heads == 2 ? activate_backward<true>(r) : activate_backward<false>(r);
}

// Takes grad_pooled to the objects and the conditions. Unless `joined`, the conditions also get
// `cond_by_size`, their gradient through `share`.
void relation_spread(const Call& call) {
  const Relation r{call};
  call.prefer_huge_pages({"grad_x"});
  const Index d = r.d, wide_d = r.wide_d;
  const Bfloat16 *pooled = r.like_pooled("pooled"), *grad_pooled = r.like_pooled("grad_pooled");
  const Bfloat16* by_size =
      r.joined ? nullptr : bfloats(call, "cond_by_size", {r.S, r.conds, r.C * d});
  Bfloat16* grad_x = r.like_x("grad_x");
  Bfloat16* grad_cond = bfloats(call, "grad_cond", {r.conds, r.C, d});
  const Index in_rows = r.products || r.joined ? r.C : 0;  // conditions that `pooled` depends on
  const Scratch<> cond_by_row(r.B * r.K * in_rows * wide_d);

  r.team.run(r.B * r.K, double(r.S * r.t * r.places + r.n) * d, [&](Tasks& tasks) {
    Members members = r.members();
    const Scratch<> objects(r.n * wide_d), grad_mean(wide_d);
    for (Index task; tasks.next(task);) {
      const Index b = task / r.K, k = task % r.K;
      const Bfloat16* cond = r.cond + r.cond_of(b) * r.C * d;
      const std::int32_t* subset = r.draws(b);
      float* to_cond = cond_by_row + task * in_rows * wide_d;
      clear(objects, r.n * wide_d);
      clear(to_cond, in_rows * wide_d);
      for (Index s = 0; s < r.S; ++s)
        for (Index i = 0; i < r.t; ++i, subset += r.places) {
          const Index count = members.read(subset), at = r.row(s, b, i, k) * r.pooled_width;
          if (!count) continue;
          const Bfloat16* grad = grad_pooled + at;
          convert_row(grad, +grad_mean, d);
          for (Index c = 0; c < r.products; ++c)
            for_blocks(d, [=, grad_mean = +grad_mean](auto place) VRK_LAMBDA {
              const Block incoming = place.read(grad + (1 + c) * d);
              place.add(grad_mean, incoming * place.read(cond + c * d));
              place.add(to_cond + c * wide_d, incoming * place.read(pooled + at));
            });
          for (Index c = 0; r.joined && c < r.C; ++c)
            for_blocks(d, [=, from = grad + (1 + r.products + c) * d](auto place)
                              VRK_LAMBDA { place.add(to_cond + c * wide_d, place.read(from)); });
          members.spread(grad_mean, 1.f / count, objects, wide_d);
        }
      for (Index i = 0; i < r.n; ++i)
        convert_row(objects + i * wide_d, grad_x + ((b * r.n + i) * r.K + k) * d, d);
    }
  });

  r.team.run(r.conds * r.C, double(r.S + r.K) * d, [&](Tasks& tasks) {
    const Scratch<> total(wide_d);
    for (Index task; tasks.next(task);) {
      clear(total, wide_d);
      for (Index s = 0; by_size && s < r.S; ++s)
        for_blocks(d, [from = by_size + (s * r.conds * r.C + task) * d, total = +total](auto place)
                          VRK_LAMBDA { place.add(total, place.read(from)); });
      if (in_rows)
        r.for_samples_of(task / r.C, [&](Index b) {
          for (Index k = 0; k < r.K; ++k)
            add_scaled(total, cond_by_row + ((b * r.K + k) * r.C + task % r.C) * wide_d, 1, wide_d);
        });
      convert_row(+total, grad_cond + task * d, d);
    }
  });
}

}  // namespace vrk::VRK_ISA
