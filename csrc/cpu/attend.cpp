// The second half of additive attention. For one query, with `share` the softmax of its scores,
//   weight[j] = share[j] * dropout[j] * gate[j],   out = the sum over j of weight[j] * value[j].
// Rows of scores and of their gradients are packed: they begin with the pairs that are not masked,
// and the rest is neither read nor written. Where most pairs are masked, the products with the
// values follow the lists; otherwise the rows are spread out for a blocked product.
#include <utility>

#include "dropout.h"
#include "gemm.h"
#include "pair_list.h"
#include "sparse_rows.h"
#include "stored.h"

namespace vrk::VRK_ISA {
namespace {

constexpr double kSparseBelow = 0.4;  // the share of pairs at which both kinds of product tie

struct Attention {
  const Call& call;
  const Team team{call};
  const Index B = call.dim("scores", 0), H = call.integer("heads");
  const Index N = call.dim("scores", -2), S = call.dim("scores", -1), d = call.dim("value", -1);
  const Index padded = round_up(S, kLanes);
  // Queries at a time: enough for an efficient product, and few enough to stay in cache.
  const Index block = std::min(N, std::max<Index>(96, 16384 / std::max<Index>(S, 1)));
  const float* scores = call.floats("scores", {B, H, N, S});
  const Stored value{call, "value", {B, H, S, d}};
  const float* gate = call.optional_floats("gate", {B, S});
  const PairMasks masks{N, S, nullptr, call.optional_mask("mask", {B, S}),
                        call.optional_mask("pair_mask", {B, N, S})};
  const bool drops = call.real("dropout_scale") != 1;
  const double work = double(N) * S * (d / 4 + 8);

  Stored like_value(std::string_view name, Index rows) const {
    if (call.kind(name) != call.kind("value")) reject(name, "must have the dtype of value");
    return {call, name, {B, H, rows, d}};
  }
};

// One thread's view of one head of one sample, with the masked keys squeezed out.
struct Head {
  const Attention& a;
  PairList pairs{a.masks};
  const Dropout dropout{a.call, a.drops ? a.S : 0};
  const Scratch<> gate{a.padded}, row_gate{a.padded};
  // A row for each query of a block.
  const Scratch<> share{a.block * a.padded}, weight{a.block * a.padded};
  const Scratch<> survival{a.drops ? a.block * a.padded : 0};  // zero, or dropout's scale
  const Scratch<> wide{a.value.narrow ? a.block * a.d : 0};    // the output, or its gradient
  const Index squeezed_size = a.masks.targets || a.masks.pairs || a.value.narrow ? a.S * a.d : 0;
  const Scratch<> squeezed{squeezed_size};
  Index sample = -1, index = 0;  // `index` counts the heads of all samples
  bool sparse = false;
  bool in_place = true;  // the values are float32 and the kept ones come first, so need no copy
  const float* value = nullptr;

  void select(Index task) {
    index = task;
    if (task / a.H != sample) select_sample(task / a.H);
    value = in_place ? a.value.floats(index * a.S * a.d, nullptr) : squeezed;
    for (Index j = 0; j < pairs.s && !in_place; ++j)
      a.value.copy_to(squeezed + j * a.d, (index * a.S + pairs.targets[j]) * a.d, a.d);
  }

  void select_sample(Index b) {
    sample = b;
    pairs.select(b, 0, a.N);
    const Index s = pairs.s;
    sparse = pairs.count < kSparseBelow * a.N * s;
    in_place = !a.value.narrow && (s == 0 || pairs.targets[s - 1] == s - 1);
    for (Index j = 0; j < a.padded; ++j)
      gate[j] = j < s && a.gate ? a.gate[b * a.S + pairs.targets[j]] : 1.f;
  }

  // Where a query's row begins in a tensor of all pairs.
  Index row_start(Index query) const { return (index * a.N + query) * a.S; }

  // Takes a query's pairs from a row over all keys, and pads them to whole vectors with zeros.
  template <class Columns>
  VRK_INLINE void gather(const float* in, Columns columns, float* out) const {
    if (columns.count % kLanes) store(out + columns.count / kLanes * kLanes, Vec{});
    for (Index j = 0; j < columns.count; ++j)
      out[j] = in[columns.count == a.S ? j : pairs.targets[columns[j]]];
  }

  template <class Columns>
  VRK_INLINE void scatter(const float* in, Columns columns, float* out) const {
    for (Index j = 0; j < columns.count; ++j)
      out[columns.count == a.S ? j : pairs.targets[columns[j]]] = in[j];
  }

  template <class Columns>
  const float* gates_of(Columns columns) const {
    if (!Columns::kListed || !a.gate) return gate;
    gather(a.gate + sample * a.S, columns, row_gate);
    return row_gate;
  }

  // Fills `share`, `survival` and `weight` for `rows` queries from `top`. The loops are apart so
  // that a row's narrow stores have settled before it is loaded as vectors.
  template <class ColumnsOf>
  void weigh(Index top, Index rows, ColumnsOf columns_of) const {
    for (Index i = 0; i < rows; ++i) {
      const auto columns = columns_of(top + i);
      const float* scores = a.scores + row_start(top + i);
      for_lanes(columns.count, [&](Index j, auto lanes) VRK_LAMBDA {
        store(share + i * a.padded + j, lanes.load_or(scores + j, -kInfinity));
      });
      if (a.drops)
        gather(dropout.factors(0, index * a.N + top + i), columns, survival + i * a.padded);
    }
    for (Index i = 0; i < rows; ++i) {
      const auto columns = columns_of(top + i);
      const Index at = i * a.padded, width = round_up(columns.count, kLanes);
      const float* gates = gates_of(columns);
      softmax(share + at, width);
      for (Index j = 0; j < width; j += kLanes) {
        const Vec gated = load(share + at + j) * load(gates + j);
        store(weight + at + j, a.drops ? gated * load(survival + at + j) : gated);
      }
    }
  }

  // Gives each row of `weight` a column for every kept key, as a blocked product needs.
  template <class ColumnsOf>
  Matrix spread_weights(Index top, Index rows, ColumnsOf columns_of) const {
    for (Index i = 0; i < rows; ++i) {
      const auto columns = columns_of(top + i);
      if (columns.count == pairs.s) continue;
      float* row = weight + i * a.padded;
      clear(row + columns.count, pairs.s - columns.count);
      for (Index j = columns.count - 1; j >= 0; --j) row[columns[j]] = std::exchange(row[j], 0.f);
    }
    return {weight, a.padded};
  }
};

// One thread's gradients for a Head.
struct HeadGradient {
  const Attention& a;
  const Stored &grad_out, &grad_value;
  const float* grad_weights;
  float* grad_scores;
  Head head{a};
  const Scratch<> incoming{a.block * a.padded};  // the gradient of `weight`
  const Scratch<> to_gate{a.padded}, to_squeezed{head.squeezed_size};

  void derive(Index task) {
    head.select(task);
    const PairList& pairs = head.pairs;
    const Index at = task * a.S * a.d;
    float* to_value = head.in_place ? grad_value.floats(at, nullptr) : to_squeezed;
    if (head.sparse || a.N == 0) clear(to_value, pairs.s * a.d);
    clear(to_gate, a.padded);
    pairs.visit([&](auto columns_of) {
      for (Index top = 0; top < a.N; top += a.block)
        derive_block(top, std::min(a.block, a.N - top), columns_of, to_value);
    });
    const Index written = head.in_place ? pairs.s : 0;
    grad_value.clear(at + written * a.d, (a.S - written) * a.d);
    for (Index j = written; j < pairs.s; ++j)
      grad_value.copy_from(to_value + j * a.d, at + pairs.targets[j] * a.d, a.d);
  }

  template <class ColumnsOf>
  void derive_block(Index top, Index rows, ColumnsOf columns_of, float* to_value) const {
    const Index at = (head.index * a.N + top) * a.d, s = head.pairs.s;
    head.weigh(top, rows, columns_of);
    if (grad_out.narrow) grad_out.copy_to(head.wide, at, rows * a.d);
    const Matrix grad{grad_out.floats(at, head.wide), a.d};
    if (head.sparse) {
      for (Index i = 0; i < rows; ++i)
        dot_rows(grad.data + i * a.d, columns_of(top + i), head.value, a.d,
                 incoming + i * a.padded);
      for (Index i = 0; i < rows; ++i)
        add_to_rows(grad.data + i * a.d, head.weight + i * a.padded, columns_of(top + i), to_value,
                    a.d);
    } else {
      multiply({rows, s, a.d, grad, Matrix{head.value, a.d}.transposed(), incoming, a.padded});
      const Matrix weights = head.spread_weights(top, rows, columns_of);
      multiply({s, a.d, rows, weights.transposed(), grad, to_value, a.d, top > 0});
    }
    for (Index i = 0; i < rows; ++i) derive_row(top + i, i * a.padded, columns_of(top + i));
  }

  // With g the gradient of `share`, that of the scores is share * (g - the sum of share * g).
  template <class Columns>
  void derive_row(Index query, Index at, Columns columns) const {
    const Index count = columns.count, row = head.row_start(query);
    const float *share = head.share + at, *gates = head.gates_of(columns);
    float* g = incoming + at;
    if (Columns::kListed && !head.sparse)
      for (Index j = 0; j < count; ++j) g[j] = g[columns[j]];
    for (Index j = 0; j < count && grad_weights; ++j)
      g[j] += grad_weights[row + head.pairs.targets[columns[j]]];
    for (Index j = 0; j < count && a.drops; ++j) g[j] *= head.survival[at + j];
    for (Index j = 0; j < count && Columns::kListed && a.gate; ++j)
      to_gate[columns[j]] += g[j] * share[j];
    Vec expected{};
    for_lanes(count, [&](Index j, auto lanes) VRK_LAMBDA {
      const Vec ungated = lanes.load(g + j), to_share = ungated * load(gates + j);
      if (!Columns::kListed) AllLanes{}.add(to_gate + j, ungated * load(share + j));
      store(g + j, to_share);
      expected += to_share * load(share + j);
    });
    const float mean = sum(expected);
    for_lanes(count, [&](Index j, auto lanes) VRK_LAMBDA {
      lanes.store(grad_scores + row + j, load(share + j) * (load(g + j) - mean));
    });
  }
};

}  // namespace

void attend_forward(const Call& call) {
  const Attention a{call};
  const Stored out = a.like_value("out", a.N);
  float* weights = call.optional_floats("weights", {a.B, a.H, a.N, a.S});
  a.team.run(a.B * a.H, a.work, [&](Tasks& tasks) {
    Head head{a};
    const auto attend = [&](Index top, Index rows, auto columns_of) {
      head.weigh(top, rows, columns_of);
      if (weights && head.pairs.count < a.N * a.S) clear(weights + head.row_start(top), rows * a.S);
      for (Index i = 0; i < rows && weights; ++i)
        head.scatter(head.weight + i * a.padded, columns_of(top + i),
                     weights + head.row_start(top + i));
      const Index at = (head.index * a.N + top) * a.d;
      float* sums = out.floats(at, head.wide);
      if (head.sparse) {
        for (Index i = 0; i < rows; ++i)
          sum_rows(head.weight + i * a.padded, columns_of(top + i), head.value, a.d,
                   sums + i * a.d);
      } else {
        const Matrix spread = head.spread_weights(top, rows, columns_of);
        multiply({rows, a.d, head.pairs.s, spread, {head.value, a.d}, sums, a.d});
      }
      if (out.narrow) out.copy_from(sums, at, rows * a.d);
    };
    for (Index task; tasks.next(task);) {
      head.select(task);
      head.pairs.visit([&](auto columns_of) {
        for (Index top = 0; top < a.N; top += a.block)
          attend(top, std::min(a.block, a.N - top), columns_of);
      });
    }
  });
}

// The gate's gradient comes as one for each head, and the caller adds them up.
void attend_backward(const Call& call) {
  const Attention a{call};
  const Stored grad_out = a.like_value("grad_out", a.N);
  const Stored grad_value = a.like_value("grad_value", a.S);
  const float* grad_weights = call.optional_floats("grad_weights", {a.B, a.H, a.N, a.S});
  float* grad_scores = call.floats("grad_scores", {a.B, a.H, a.N, a.S});
  float* grad_gate = call.optional_floats("grad_gate", {a.B, a.H, a.S});
  a.team.run(a.B * a.H, 2 * a.work, [&](Tasks& tasks) {
    HeadGradient g{a, grad_out, grad_value, grad_weights, grad_scores};
    for (Index task; tasks.next(task);) {
      g.derive(task);
      if (!grad_gate) continue;
      clear(grad_gate + task * a.S, a.S);
      g.head.scatter(g.to_gate, AllColumns{g.head.pairs.s}, grad_gate + task * a.S);
    }
  });
}

}  // namespace vrk::VRK_ISA
