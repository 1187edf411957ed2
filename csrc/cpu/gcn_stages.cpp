// The GCN of gcn.cpp in bfloat16, as the stages between PyTorch's products.
// `ops/lowrank_gcn/cpu_bfloat16.py` calls them, and has the algebra.
//
// A row is a real node: masked ones are squeezed out. A stage takes a sample at a time, in tiles of
// a few rows, whose products with the factor U are in float32 and stay in L1.
#include "bfloat_rows.h"
#include "dropout.h"
#include "gemm.h"

namespace vrk::VRK_ISA {
namespace {

struct Graphs {
  const Call& call;
  const Team team{call};
  const Index B = call.dim("factor", 0), N = call.dim("factor", 1), r = call.dim("factor", 2);
  const Index d = call.integer("d"), width = round_up(d, kBlock);  // of a scratch row
  const Index padded_rows = call.integer("rows");
  const float* factor = call.floats("factor", {B, N, r});
  const std::uint8_t* mask = call.optional_mask("mask", {B, N});

  // Sample b has the rows first[b] to first[b + 1]; row i is node[i] of the whole batch.
  const Scratch<Index> first{B + 1}, node{B * N};
  const Index rows = list_rows();

  Index list_rows() {
    first[0] = 0;
    for (Index b = 0; b < B; ++b)
      first[b + 1] = first[b] + list_kept(mask, b * N, (b + 1) * N, node + first[b]);
    if (first[B] > padded_rows) reject("rows", "are fewer than the real nodes");
    return first[B];
  }

  Bfloat16* by_node(std::string_view name) const { return bfloats(call, name, {B, N, d}); }
  Bfloat16* by_rank(std::string_view name) const { return bfloats(call, name, {B * r, d}); }
  Bfloat16* by_row(std::string_view name) const { return bfloats(call, name, {padded_rows, d}); }

  // For a tensor that the stage fills. The products also read its spare rows.
  Bfloat16* new_by_row(std::string_view name) const {
    Bfloat16* tensor = by_row(name);
    clear(tensor + rows * d, (padded_rows - rows) * d);
    return tensor;
  }
  void clear_masked(Bfloat16* tensor, Index b) const {
    for (Index i = b * N; mask && i < (b + 1) * N; ++i)
      if (!mask[i]) clear(tensor + i * d, d);
  }
};

// One thread's scratch: a tile of rows, and the two [r, d] matrices of their sample.
class Tile {
 public:
  explicit Tile(const Graphs& graphs) : g(graphs) {}

  // Calls body(row, its floats) for each row of the tile.
  template <class Body>
  VRK_INLINE void for_rows(Body body) const {
    for (Index i = 0; i < count_; ++i) body(first_ + i, values_ + i * g.width);
  }

  // Calls body() for each tile of sample b. `right` is read, and `total` written, if given.
  template <class Body>
  VRK_INLINE void walk(Index b, const Bfloat16* right, Bfloat16* total, Body body) {
    for (Index q = 0; right && q < g.r; ++q)
      convert_row(right + (b * g.r + q) * g.d, right_ + q * g.width, g.d);
    if (total) clear(total_, g.r * g.width);
    for (first_ = g.first[b]; first_ < g.first[b + 1]; first_ += count_) {
      count_ = std::min(most_, g.first[b + 1] - first_);
      for (Index i = 0; i < count_; ++i)
        std::copy_n(g.factor + g.node[first_ + i] * g.r, g.r, u_ + i * g.r);
      body();
    }
    for (Index q = 0; total && q < g.r; ++q)
      convert_row(total_ + q * g.width, total + (b * g.r + q) * g.d, g.d);
  }

  // values = U right
  void expand() const {
    multiply({count_, g.width, g.r, {u_, g.r}, {right_, g.width}, values_, g.width});
  }
  // total += U^T values
  void summarize() const {
    const Matrix u{u_, g.r};
    multiply({g.r, g.width, count_, u.transposed(), {values_, g.width}, total_, g.width, true});
  }
  // grad_factor += values right^T
  void add_dots(float* grad_factor) const {
    for (Index i = 0; i < count_; ++i) {
      const float* values = values_ + i * g.width;
      float* out = grad_factor + g.node[first_ + i] * g.r;
      Index q = 0;
      for (; q + 4 <= g.r; q += 4) store(out + q, load<Quad>(out + q) + four_dots(values, q));
      for (; q < g.r; ++q) out[q] += one_dot(values, q);
    }
  }

 private:
  static constexpr Index kFloats = 4096;

  VRK_INLINE Quad four_dots(const float* values, Index q) const {
    Vec totals[4] = {};
    for (Index j = 0; j < g.width; j += kLanes) VRK_UNROLL for (int i = 0; i < 4; ++i) {
        totals[i] += load(values + j) * load(right_ + (q + i) * g.width + j);
      }
    return sums(totals);
  }
  VRK_INLINE float one_dot(const float* values, Index q) const {
    Block total{};
    for_blocks(g.width, [&](auto place) VRK_LAMBDA {
      total = total + place.read(values) * place.read(right_ + q * g.width);
    });
    return sum(total.even + total.odd);
  }

  const Graphs& g;
  const Index most_ = std::clamp<Index>(kFloats / std::max(g.width, kBlock) / 6 * 6, 6, 48);
  Index first_ = 0, count_ = 0;
  const Scratch<> values_{most_ * g.width}, u_{most_ * g.r};
  const Scratch<> right_{g.r * g.width}, total_{g.r * g.width};
};

// Runs worker(tasks, tile) on each thread, with the samples as tasks.
template <class Worker>
void over_samples(const Graphs& g, Worker worker) {
  g.team.run(g.B, 4.0 * g.N * g.d, [&](Tasks& tasks) {
    Tile tile(g);
    worker(tasks, tile);
  });
}

// What dropout multiplies a block by, given its row's random bits.
template <class Place>
VRK_INLINE Block kept(const std::uint16_t* random, Place place, int threshold, float scale) {
  typedef std::int32_t Integers __attribute__((vector_size(sizeof(Bits))));
  if (!random) return {splat(scale), splat(scale)};
  const Bits pairs = place.bits(random);
  return {(Integers)(pairs & 0xFFFFu) < threshold ? Vec{} : splat(scale),
          (Integers)(pairs >> 16) < threshold ? Vec{} : splat(scale)};
}

}  // namespace

// state = x, squeezed, and summary = U^T x.
void gcn_begin(const Call& call) {
  const Graphs g{call};
  call.prefer_huge_pages({"states"});
  const Index d = g.d, slots = call.dim("states", 0), slot = g.B * g.N * d;
  const Bfloat16* x = g.by_node("x");
  Bfloat16* states = bfloats(call, "states", {slots, g.B * g.N, d});
  Bfloat16* summary = g.by_rank("summary");
  if (slots < 1) reject("states", "has no slot");
  // The states are results of a registered operator, so even their unused rows must repeat.
  const Index used = g.rows * d;
  g.team.for_each(slots, slot - used,
                  [&](Index i) { clear(states + i * slot + used, slot - used); });
  over_samples(g, [&](Tasks& tasks, Tile& tile) {
    for (Index b; tasks.next(b);)
      tile.walk(b, nullptr, summary, [&]() VRK_LAMBDA {
        tile.for_rows([&](Index row, float* values) VRK_LAMBDA {
          std::copy_n(x + g.node[row] * d, d, states + row * d);
          convert_row(x + g.node[row] * d, values, d);
        });
        tile.summarize();
      });
  });
}

// hidden = dropout(ELU(U mixed + b1))
void gcn_expand(const Call& call) {
  const Graphs g{call};
  const Index d = g.d, layer = call.integer("layer");
  const Bfloat16 *mixed = g.by_rank("mixed"), *b1 = bfloats(call, "b1", {d});
  Bfloat16* hidden = g.new_by_row("hidden");
  over_samples(g, [&](Tasks& tasks, Tile& tile) {
    const Dropout dropout(call, d);
    const int threshold = dropout.threshold();
    const float scale = dropout.scale();
    for (Index b; tasks.next(b);)
      tile.walk(b, mixed, nullptr, [&]() VRK_LAMBDA {
        tile.expand();
        tile.for_rows([&](Index row, float* values) VRK_LAMBDA {
          const std::uint16_t* random = dropout.random_bits(layer, g.node[row]);
          for_blocks(d, [=](auto place) VRK_LAMBDA {
            const Elu elu(place.read(values) + place.read(b1));
            place.write(hidden + row * d, elu.value * kept(random, place, threshold, scale));
          });
        });
      });
  });
}

// state = ELU(before), and summary = U^T state. The two tensors of rows may be one.
void gcn_summarize(const Call& call) {
  const Graphs g{call};
  const Index d = g.d;
  const Bfloat16* before = g.by_row("before");
  Bfloat16 *state = g.by_row("state"), *summary = g.by_rank("summary");
  over_samples(g, [&](Tasks& tasks, Tile& tile) {
    for (Index b; tasks.next(b);)
      tile.walk(b, nullptr, summary, [&]() VRK_LAMBDA {
        tile.for_rows([&](Index row, float* values) VRK_LAMBDA {
          for_blocks(d, [=](auto place) VRK_LAMBDA {
            const Block x = Elu(place.read(before + row * d)).value;
            place.write(state + row * d, x);
            place.write(values, x);
          });
        });
        tile.summarize();
      });
  });
}

// out = ELU(before), with the masked nodes put back as zeros.
void gcn_end(const Call& call) {
  const Graphs g{call};
  const Index d = g.d;
  call.prefer_huge_pages({"out"});
  const Bfloat16* before = g.by_row("before");
  Bfloat16* out = g.by_node("out");
  g.team.for_each(g.B, 4.0 * g.N * d, [&](Index b) {
    g.clear_masked(out, b);
    for (Index row = g.first[b]; row < g.first[b + 1]; ++row)
      for_blocks(d, [=, to = out + g.node[row] * d](auto place)
                        VRK_LAMBDA { place.write(to, Elu(place.read(before + row * d)).value); });
  });
}

// grad_sum = grad_out * ELU'(before), squeezed.
void gcn_end_backward(const Call& call) {
  const Graphs g{call};
  const Index d = g.d;
  call.prefer_huge_pages({"grad_sum"});
  const Bfloat16 *before = g.by_row("before"), *grad_out = g.by_node("grad_out");
  Bfloat16* grad_sum = g.new_by_row("grad_sum");
  g.team.for_each(g.rows, 4.0 * d, [&](Index row) {
    for_blocks(d, [=, grad = grad_out + g.node[row] * d](auto place) VRK_LAMBDA {
      place.write(grad_sum + row * d, place.read(grad) * Elu(place.read(before + row * d)).slope);
    });
  });
}

// `hidden` comes holding its gradient, and leaves rebuilt. With L = that gradient * dropout * ELU':
// grad_mixed = U^T L, grad_b1 = each sample's sum of L, and grad_factor += L mixed^T.
void gcn_expand_backward(const Call& call) {
  const Graphs g{call};
  const Index d = g.d, layer = call.integer("layer");
  const Bfloat16 *mixed = g.by_rank("mixed"), *b1 = bfloats(call, "b1", {d});
  Bfloat16 *hidden = g.new_by_row("hidden"), *grad_mixed = g.by_rank("grad_mixed");
  Bfloat16* grad_b1 = bfloats(call, "grad_b1", {g.B, d});
  float* grad_factor = call.floats("grad_factor", {g.B, g.N, g.r});
  over_samples(g, [&](Tasks& tasks, Tile& tile) {
    const Dropout dropout(call, d);
    const int threshold = dropout.threshold();
    const float scale = dropout.scale();
    const Scratch<> bias_total(g.width);
    for (Index b; tasks.next(b);) {
      clear(bias_total, g.width);
      tile.walk(b, mixed, grad_mixed, [&]() VRK_LAMBDA {
        tile.expand();
        tile.for_rows([&](Index row, float* values) VRK_LAMBDA {
          const std::uint16_t* random = dropout.random_bits(layer, g.node[row]);
          for_blocks(d, [=, to_bias = +bias_total](auto place) VRK_LAMBDA {
            const Elu elu(place.read(values) + place.read(b1));
            const Block factors = kept(random, place, threshold, scale);
            const Block grad = place.read(hidden + row * d) * factors * elu.slope;
            place.write(hidden + row * d, elu.value * factors);
            place.write(values, grad);
            place.add(to_bias, grad);
          });
        });
        tile.summarize();
        tile.add_dots(grad_factor);
      });
      convert_row(+bias_total, grad_b1 + b * d, d);
    }
  });
}

// With x = ELU(before): grad_sum = (grad_sum + U grad_summary) * ELU'(before), and
// grad_factor += x grad_summary^T.
void gcn_summarize_backward(const Call& call) {
  const Graphs g{call};
  const Index d = g.d;
  const Bfloat16 *before = g.by_row("before"), *grad_summary = g.by_rank("grad_summary");
  Bfloat16* grad_sum = g.by_row("grad_sum");
  float* grad_factor = call.floats("grad_factor", {g.B, g.N, g.r});
  over_samples(g, [&](Tasks& tasks, Tile& tile) {
    for (Index b; tasks.next(b);)
      tile.walk(b, grad_summary, nullptr, [&]() VRK_LAMBDA {
        tile.expand();
        tile.for_rows([&](Index row, float* values) VRK_LAMBDA {
          for_blocks(d, [=, grad = grad_sum + row * d](auto place) VRK_LAMBDA {
            const Elu elu(place.read(before + row * d));
            place.write(grad, (place.read(grad) + place.read(values)) * elu.slope);
            place.write(values, elu.value);
          });
        });
        tile.add_dots(grad_factor);
      });
  });
}

// grad_x = grad_sum + U grad_summary, unsqueezed, and grad_factor += x grad_summary^T.
void gcn_begin_backward(const Call& call) {
  const Graphs g{call};
  const Index d = g.d;
  call.prefer_huge_pages({"grad_x"});
  const Bfloat16 *x = g.by_node("x"), *grad_sum = g.by_row("grad_sum");
  const Bfloat16* grad_summary = g.by_rank("grad_summary");
  Bfloat16* grad_x = g.by_node("grad_x");
  float* grad_factor = call.floats("grad_factor", {g.B, g.N, g.r});
  over_samples(g, [&](Tasks& tasks, Tile& tile) {
    for (Index b; tasks.next(b);) {
      g.clear_masked(grad_x, b);
      tile.walk(b, grad_summary, nullptr, [&]() VRK_LAMBDA {
        tile.expand();
        tile.for_rows([&](Index row, float* values) VRK_LAMBDA {
          for_blocks(d, [=, at = g.node[row] * d](auto place) VRK_LAMBDA {
            place.write(grad_x + at, place.read(grad_sum + row * d) + place.read(values));
            place.write(values, place.read(x + at));
          });
        });
        tile.add_dots(grad_factor);
      });
    }
  });
}

}  // namespace vrk::VRK_ISA
