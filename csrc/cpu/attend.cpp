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
  const Attention& attention;
  PairList pairs{attention.masks};
  const Dropout dropout{attention.call, attention.drops ? attention.S : 0};
  const Scratch<> gate{attention.padded}, row_gate{attention.padded};
  // A row for each query of a block.
  const Scratch<> share{attention.block * attention.padded},
      weight{attention.block * attention.padded};
  const Scratch<> survival{attention.drops ? attention.block * attention.padded
                                           : 0};  // zero, or dropout's scale
  const Scratch<> wide{attention.value.narrow ? attention.block * attention.d
                                              : 0};  // the output, or its gradient
  const Index squeezed_size =
      attention.masks.targets || attention.masks.pairs || attention.value.narrow
          ? attention.S * attention.d
          : 0;
  const Scratch<> squeezed{squeezed_size};
  Index sample = -1, index = 0;  // `index` counts the heads of all samples
  bool sparse = false;
  bool in_place = true;  // the values are float32 and the kept ones come first, so need no copy
  const float* value = nullptr;

  void select(Index task) {
    index = task;
    if (task / attention.H != sample) select_sample(task / attention.H);
    value =
        in_place ? attention.value.floats(index * attention.S * attention.d, nullptr) : squeezed;
    for (Index j = 0; j < pairs.s && !in_place; ++j)
      attention.value.copy_to(squeezed + j * attention.d,
                              (index * attention.S + pairs.targets[j]) * attention.d, attention.d);
  }

  void select_sample(Index b) {
    sample = b;
    pairs.select(b, 0, attention.N);
    const Index s = pairs.s;
    sparse = pairs.count < kSparseBelow * attention.N * s;
    in_place = !attention.value.narrow && (s == 0 || pairs.targets[s - 1] == s - 1);
    for (Index j = 0; j < attention.padded; ++j)
      gate[j] = j < s && attention.gate ? attention.gate[b * attention.S + pairs.targets[j]] : 1.f;
  }

  // Where a query's row begins in a tensor of all pairs.
  Index row_start(Index query) const { return (index * attention.N + query) * attention.S; }

  // Takes a query's pairs from a row over all keys, and pads them to whole vectors with zeros.
  template <class Columns>
  VRK_INLINE void gather(const float* in, Columns columns, float* out) const {
    if (columns.count % kLanes) store(out + columns.count / kLanes * kLanes, Vec{});
    for (Index j = 0; j < columns.count; ++j)
      out[j] = in[columns.count == attention.S ? j : pairs.targets[columns[j]]];
  }

  template <class Columns>
  VRK_INLINE void scatter(const float* in, Columns columns, float* out) const {
    for (Index j = 0; j < columns.count; ++j)
      out[columns.count == attention.S ? j : pairs.targets[columns[j]]] = in[j];
  }

  template <class Columns>
  const float* gates_of(Columns columns) const {
    if (!Columns::kListed || !attention.gate) return gate;
    gather(attention.gate + sample * attention.S, columns, row_gate);
    return row_gate;
  }

  // Fills `share`, `survival` and `weight` for `rows` queries from `top`. The loops are apart so
  // that a row's narrow stores have settled before it is loaded as vectors.
  template <class ColumnsOf>
  void weigh(Index top, Index rows, ColumnsOf columns_of) const {
    for (Index i = 0; i < rows; ++i) {
      const auto columns = columns_of(top + i);
      const float* scores = attention.scores + row_start(top + i);
      for_lanes(columns.count, [&](Index j, auto lanes) VRK_LAMBDA {
        store(share + i * attention.padded + j, lanes.load_or(scores + j, -kInfinity));
      });
      if (attention.drops)
        gather(dropout.factors(0, index * attention.N + top + i), columns,
               survival + i * attention.padded);
    }
    for (Index i = 0; i < rows; ++i) {
      const auto columns = columns_of(top + i);
      const Index at = i * attention.padded, width = round_up(columns.count, kLanes);
      const float* gates = gates_of(columns);
      softmax(share + at, width);
      for (Index j = 0; j < width; j += kLanes) {
        const Vec gated = load(share + at + j) * load(gates + j);
        store(weight + at + j, attention.drops ? gated * load(survival + at + j) : gated);
      }
    }
  }

  // Gives each row of `weight` a column for every kept key, as a blocked product needs.
  template <class ColumnsOf>
  Matrix spread_weights(Index top, Index rows, ColumnsOf columns_of) const {
    for (Index i = 0; i < rows; ++i) {
      const auto columns = columns_of(top + i);
      if (columns.count == pairs.s) continue;
      float* row = weight + i * attention.padded;
      clear(row + columns.count, pairs.s - columns.count);
      for (Index j = columns.count - 1; j >= 0; --j) row[columns[j]] = std::exchange(row[j], 0.f);
    }
    return {weight, attention.padded};
  }
};

// One thread's gradients for a Head.
struct HeadGradient {
  const Attention& attention;
  const Stored &grad_out, &grad_value;
  const float* grad_weights;
  float* grad_scores;
  Head head{attention};
  const Scratch<> incoming{attention.block * attention.padded};  // the gradient of `weight`
  const Scratch<> to_gate{attention.padded}, to_squeezed{head.squeezed_size};

  void derive(Index task) {
    head.select(task);
    const PairList& pairs = head.pairs;
    const Index at = task * attention.S * attention.d;
    float* to_value = head.in_place ? grad_value.floats(at, nullptr) : to_squeezed;
    if (head.sparse || attention.N == 0) clear(to_value, pairs.s * attention.d);
    clear(to_gate, attention.padded);
    pairs.visit([&](auto columns_of) {
      for (Index top = 0; top < attention.N; top += attention.block)
        derive_block(top, std::min(attention.block, attention.N - top), columns_of, to_value);
    });
    const Index written = head.in_place ? pairs.s : 0;
    grad_value.clear(at + written * attention.d, (attention.S - written) * attention.d);
    for (Index j = written; j < pairs.s; ++j)
      grad_value.copy_from(to_value + j * attention.d, at + pairs.targets[j] * attention.d,
                           attention.d);
  }

  template <class ColumnsOf>
  void derive_block(Index top, Index rows, ColumnsOf columns_of, float* to_value) const {
    const Index at = (head.index * attention.N + top) * attention.d, s = head.pairs.s;
    head.weigh(top, rows, columns_of);
    if (grad_out.narrow) grad_out.copy_to(head.wide, at, rows * attention.d);
    const Matrix grad{grad_out.floats(at, head.wide), attention.d};
    if (head.sparse) {
      for (Index i = 0; i < rows; ++i)
        dot_rows(grad.data + i * attention.d, columns_of(top + i), head.value, attention.d,
                 incoming + i * attention.padded);
      for (Index i = 0; i < rows; ++i)
        add_to_rows(grad.data + i * attention.d, head.weight + i * attention.padded,
                    columns_of(top + i), to_value, attention.d);
    } else {
      multiply({rows, s, attention.d, grad, Matrix{head.value, attention.d}.transposed(), incoming,
                attention.padded});
      const Matrix weights = head.spread_weights(top, rows, columns_of);
      multiply({s, attention.d, rows, weights.transposed(), grad, to_value, attention.d, top > 0});
    }
    for (Index i = 0; i < rows; ++i) derive_row(top + i, i * attention.padded, columns_of(top + i));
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
    for (Index j = 0; j < count && attention.drops; ++j) g[j] *= head.survival[at + j];
    for (Index j = 0; j < count && Columns::kListed && attention.gate; ++j)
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
  const Attention attention{call};
  call.prefer_huge_pages({"out", "weights"});
  const Stored out = attention.like_value("out", attention.N);
  float* weights =
      call.optional_floats("weights", {attention.B, attention.H, attention.N, attention.S});
  attention.team.run(attention.B * attention.H, attention.work, [&](Tasks& tasks) {
    Head head{attention};
    const auto attend = [&](Index top, Index rows, auto columns_of) {
      head.weigh(top, rows, columns_of);
      if (weights && head.pairs.count < attention.N * attention.S)
        clear(weights + head.row_start(top), rows * attention.S);
      for (Index i = 0; i < rows && weights; ++i)
        head.scatter(head.weight + i * attention.padded, columns_of(top + i),
                     weights + head.row_start(top + i));
      const Index at = (head.index * attention.N + top) * attention.d;
      float* sums = out.floats(at, head.wide);
      if (head.sparse) {
        for (Index i = 0; i < rows; ++i)
          sum_rows(head.weight + i * attention.padded, columns_of(top + i), head.value, attention.d,
                   sums + i * attention.d);
      } else {
        const Matrix spread = head.spread_weights(top, rows, columns_of);
        multiply({rows,
                  attention.d,
                  head.pairs.s,
                  spread,
                  {head.value, attention.d},
                  sums,
                  attention.d});
      }
      if (out.narrow) out.copy_from(sums, at, rows * attention.d);
    };
    for (Index task; tasks.next(task);) {
      head.select(task);
      head.pairs.visit([&](auto columns_of) {
        for (Index top = 0; top < attention.N; top += attention.block)
          attend(top, std::min(attention.block, attention.N - top), columns_of);
      });
    }
  });
}

// The gate's gradient comes as one for each head, and the caller adds them up.
void attend_backward(const Call& call) {
  const Attention attention{call};
  call.prefer_huge_pages({"grad_scores", "grad_value"});
  const Stored grad_out = attention.like_value("grad_out", attention.N);
  const Stored grad_value = attention.like_value("grad_value", attention.S);
  const float* grad_weights =
      call.optional_floats("grad_weights", {attention.B, attention.H, attention.N, attention.S});
  float* grad_scores =
      call.floats("grad_scores", {attention.B, attention.H, attention.N, attention.S});
  float* grad_gate = call.optional_floats("grad_gate", {attention.B, attention.H, attention.S});
  attention.team.run(attention.B * attention.H, 2 * attention.work, [&](Tasks& tasks) {
    HeadGradient gradient{attention, grad_out, grad_value, grad_weights, grad_scores};
    for (Index task; tasks.next(task);) {
      gradient.derive(task);
      if (!grad_gate) continue;
      clear(grad_gate + task * attention.S, attention.S);
      gradient.head.scatter(gradient.to_gate, AllColumns{gradient.head.pairs.s},
                            grad_gate + task * attention.S);
    }
  });
}

}  // namespace vrk::VRK_ISA
