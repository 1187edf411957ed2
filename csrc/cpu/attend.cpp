// The second half of additive attention: masked softmax, gate, and the weighted sum of values.
#include "gemm.h"
#include "stored.h"

namespace vrk::VRK_ISA {
namespace {

struct Attention {
  const Call& call;
  const Team team{call};
  const Index B = call.dim("scores", 0), N = call.dim("scores", -2), S = call.dim("scores", -1);
  const Index d = call.dim("value", 2), padded = round_up(S, kLanes);
  const float* scores = call.floats("scores", {B, N, S});
  const Stored value{call, "value", {B, S, d}};
  const float* gate = call.optional_floats("gate", {B, S});
  const std::uint8_t* mask = call.optional_mask("mask", {B, S});
  const double work = double(N) * S * (d / 4 + 8);

  Stored like_value(std::string_view name, Index rows) const {
    if (call.kind(name) != call.kind("value")) reject(name, "must have the dtype of value");
    return {call, name, {B, rows, d}};
  }
};

// One sample with its masked keys squeezed out.
struct Sample {
  const Attention& a;
  const Scratch<Index> keys{a.S};
  const Scratch<> gate{a.padded}, share{a.N * a.padded}, gated{a.N * a.padded};
  const Scratch<> squeezed{a.mask || a.value.narrow ? a.S * a.d : 0};
  const Scratch<> wide{a.value.narrow ? a.N * a.d : 0};  // the output, or its gradient
  Index s = 0;
  bool in_place = true;  // the values are float32 and the kept ones come first, so need no copy
  Matrix value{nullptr, a.d};

  void read(Index b) {
    s = list_kept(advance(a.mask, b * a.S), 0, a.S, keys);
    in_place = !a.value.narrow && (s == 0 || keys[s - 1] == s - 1);
    value.data = in_place ? a.value.floats(b * a.S * a.d, nullptr) : squeezed;
    for (Index j = 0; j < s && !in_place; ++j)
      a.value.copy_to(squeezed + j * a.d, (b * a.S + keys[j]) * a.d, a.d);
    const Index width = round_up(s, kLanes);
    for (Index j = 0; j < width; ++j) gate[j] = j < s && a.gate ? a.gate[b * a.S + keys[j]] : 1.f;
    for (Index i = 0; i < a.N; ++i) {
      const float* in = a.scores + (b * a.N + i) * a.S;
      float* row = share + i * a.padded;
      for (Index j = 0; j < width; ++j) row[j] = j < s ? in[keys[j]] : -kInfinity;
    }
    for (Index at = 0; at < a.N * a.padded; at += a.padded) {
      softmax(share + at, width);
      for (Index j = 0; j < width; j += kLanes)
        store(gated + at + j, load(share + at + j) * load(gate + j));
    }
  }

  // Writes a squeezed row, with zeros for the masked keys.
  void write(const float* row, float* out) const {
    if (s < a.S) clear(out, a.S);
    for (Index j = 0; j < s; ++j) out[keys[j]] = row[j];
  }
};

}  // namespace

void attend_forward(const Call& call) {
  const Attention a{call};
  const Stored out = a.like_value("out", a.N);
  float* weights = call.optional_floats("weights", {a.B, a.N, a.S});
  a.team.run(a.B, a.work, [&](Tasks& tasks) {
    Sample x{a};
    for (Index b; tasks.next(b);) {
      x.read(b);
      const Index at = b * a.N * a.d;
      multiply({a.N, a.d, x.s, {x.gated, a.padded}, x.value, out.floats(at, x.wide), a.d});
      if (out.narrow) out.copy_from(x.wide, at, a.N * a.d);
      for (Index i = 0; i < a.N && weights; ++i)
        x.write(x.gated + i * a.padded, weights + (b * a.N + i) * a.S);
    }
  });
}

void attend_backward(const Call& call) {
  const Attention a{call};
  const Stored grad_out = a.like_value("grad_out", a.N);
  const float* grad_weights = call.optional_floats("grad_weights", {a.B, a.N, a.S});
  float* grad_scores = call.floats("grad_scores", {a.B, a.N, a.S});
  const Stored grad_value = a.like_value("grad_value", a.S);
  float* grad_gate = call.optional_floats("grad_gate", {a.B, a.S});
  a.team.run(a.B, 2 * a.work, [&](Tasks& tasks) {
    Sample x{a};
    const Scratch<> grad_gated(a.N * a.padded), gate_total(a.padded);
    for (Index b; tasks.next(b);) {
      x.read(b);
      if (grad_out.narrow) grad_out.copy_to(x.wide, b * a.N * a.d, a.N * a.d);
      const Matrix grad{grad_out.floats(b * a.N * a.d, x.wide), a.d};
      multiply({a.N, x.s, a.d, grad, x.value.transposed(), grad_gated, a.padded});
      const Index at = b * a.S * a.d;
      multiply({x.s, a.d, a.N, Matrix{x.gated, a.padded}.transposed(), grad,
                x.in_place ? grad_value.floats(at, nullptr) : x.squeezed, a.d});
      const Index written = x.in_place ? x.s : 0;
      grad_value.clear(at + written * a.d, (a.S - written) * a.d);
      for (Index j = written; j < x.s; ++j)
        grad_value.copy_from(x.squeezed + j * a.d, at + x.keys[j] * a.d, a.d);

      clear(gate_total, a.padded);
      for (Index i = 0; i < a.N; ++i) {
        const Index row = (b * a.N + i) * a.S;
        const float* share = x.share + i * a.padded;
        float* g = grad_gated + i * a.padded;
        for (Index j = 0; j < x.s && grad_weights; ++j) g[j] += grad_weights[row + x.keys[j]];
        Vec expected{};
        for_lanes(x.s, [&](Index j, auto lanes) VRK_LAMBDA {
          const Vec incoming = lanes.load(g + j), grad_share = incoming * load(x.gate + j);
          AllLanes{}.add(gate_total + j, incoming * load(share + j));
          store(g + j, grad_share);
          expected += grad_share * load(share + j);
        });
        const float mean = sum(expected);
        for (Index j = 0; j < x.s; j += kLanes)
          store(g + j, load(share + j) * (load(g + j) - mean));
        x.write(g, grad_scores + row);
      }
      if (grad_gate) x.write(gate_total, grad_gate + b * a.S);
    }
  });
}

}  // namespace vrk::VRK_ISA
