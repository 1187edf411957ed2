// One step of decoding with additive attention: one query for each sample. Keys and values are read
// where they lie, with their heads side by side, and may be shared by all samples.
#include "pair_forms.h"
#include "parallel.h"

namespace vrk::VRK_ISA {
namespace {

struct Step {
  const Call& call;
  const Team team{call};
  const Index B = call.dim("query", 0), memories = call.dim("key", 0), S = call.dim("key", 1);
  const Index H = call.dim("weight", 0), h = call.dim("weight", 1);
  const Index d = call.dim("value", 2) / std::max<Index>(H, 1);
  const Index masks = call.has("mask") ? call.dim("mask", 0) : 1;
  // With `query_weight`, the query is projected here.
  const Index dim = call.dim("query", 2);
  const float* query_weight = call.optional_floats("query_weight", {H, h, dim});
  float* given_query = call.floats("query", {B, dim});
  const Index projected = query_weight ? B * H * h : 0;
  // For backward: shares[B, H, S], and then the projected query.
  float* shares = call.optional_floats("kept", {B * H * S + projected});
  const Scratch<> unkept{shares ? 0 : projected};
  float* query = !query_weight ? given_query : shares ? shares + B * H * S : +unkept;
  const float* key = call.floats("key", {memories, S, H, h});
  const float* value = call.floats("value", {memories, S, H, d});
  const float* weight = call.floats("weight", {H, h});
  const std::uint8_t* mask = call.optional_mask("mask", {masks, S});
  const bool relu = call.integer("relu");
  const float slope = static_cast<float>(call.real("negative_slope"));
  const double work =
      1.0 * (S * (4 * h + d) + (query_weight ? h * dim : 0)) / kLanes;  // of one sample's head

  explicit Step(const Call& arguments) : call(arguments) {
    if (memories != 1 && memories != B) reject("key", "has another batch size");
    if (!query_weight && dim != H * h) reject("query", "has another width");
    if (masks != 1 && masks != B) reject("mask", "has another batch size");
  }

  // Four units at a time, as their sums cost little more than one.
  void project_query(Index b, Index head) const {
    for (Index first = 0; first < h; first += 4) {
      Vec total[4] = {};
      for_lanes(dim, [&](Index i, auto lanes) VRK_LAMBDA {
        VRK_UNROLL for (int k = 0; k < 4; ++k) {
          const float* row = query_weight + (head * h + std::min(first + k, h - 1)) * dim;
          total[k] += lanes.load(row + i) * lanes.load(given_query + b * dim + i);
        }
      });
      const Quad found = sums(total);
      for (Index k = 0; k < std::min<Index>(4, h - first); ++k)
        query[(b * H + head) * h + first + k] = found[k];
    }
  }

  Index list_keys(Index b, Index* kept) const {
    return list_kept(advance(mask, b % masks * S), 0, S, kept);
  }
  // Among all keys' heads.
  Index place(Index b, Index s, Index head) const { return (b % memories * S + s) * H + head; }
  VRK_INLINE Vec activate(Vec x) const {
    return !relu ? tanh(x) : slope ? leaky_relu(x, slope) : at_least(x, Vec{});
  }
};

struct StepBackward {
  const Step& step;
  const Call& call = step.call;
  const Index B = step.B, S = step.S, H = step.H, h = step.h, d = step.d;
  const float* grad_out = call.optional_floats("grad_out", {B, H, d});
  const float* grad_shares = call.optional_floats("grad_shares", {B, H, S});
  const Scratch<> to_projected{step.query_weight ? B * H * h : 0};
  float* grad_query = step.query_weight ? +to_projected : call.floats("grad_query", {B, H, h});
  float* grad_key = call.floats("grad_key", {step.memories, S, H, h});
  float* grad_value = call.floats("grad_value", {step.memories, S, H, d});
  float* weight_parts = call.floats("weight_parts", {step.memories, H, h});

  void clear_memory(Index memory, Index head) const {
    clear(weight_parts + (memory * H + head) * h, h);
    for (Index s = 0; s < S; ++s) {
      clear(grad_key + step.place(memory, s, head) * h, h);
      clear(grad_value + step.place(memory, s, head) * d, d);
    }
  }

  void add_sample(Index b, Index head, Index* kept, float* to_share) const {
    const Index own = b * H + head, count = step.list_keys(b, kept);
    const float* shares = step.shares + own * S;
    double mean = 0;
    for (Index k = 0; k < count; ++k) {
      const Index s = kept[k], at = step.place(b, s, head) * d;
      to_share[k] = grad_shares ? grad_shares[own * S + s] : 0;
      if (grad_out) {
        to_share[k] += dot(grad_out + own * d, step.value + at, d);
        add_scaled(grad_value + at, grad_out + own * d, shares[s], d);
      }
      mean += shares[s] * to_share[k];
    }
    const float *query = step.query + own * h, *weight = step.weight + head * h;
    float* to_query = grad_query + own * h;
    float* to_weight = weight_parts + (b % step.memories * H + head) * h;
    clear(to_query, h);
    for (Index k = 0; k < count; ++k) {
      const Index at = step.place(b, kept[k], head) * h;
      const Vec to_score = splat(shares[kept[k]] * (to_share[k] - static_cast<float>(mean)));
      for_lanes(h, [&](Index u, auto lanes) VRK_LAMBDA {
        const Vec x = lanes.load(query + u) + lanes.load(step.key + at + u), y = step.activate(x);
        const Vec sloped =
            step.relu ? through_leaky_relu(to_score, x, step.slope) : to_score * (1.f - y * y);
        const Vec to_hidden = sloped * lanes.load(weight + u);
        lanes.add(to_weight + u, to_score * y);
        lanes.add(to_query + u, to_hidden);
        lanes.add(grad_key + at + u, to_hidden);
      });
    }
  }

  void through_projection() const {
    const Index dim = step.dim, units = H * h;
    float* to_given = call.optional_floats("grad_query", {B, dim});
    float* to_weight = call.floats("grad_query_weight", {H, h, dim});
    if (to_given) clear(to_given, B * dim);
    for (Index unit = 0; unit < units; ++unit) {
      for_lanes(dim, [&](Index i, auto lanes) VRK_LAMBDA {
        Vec total{};
        for (Index b = 0; b < B; ++b)
          total += to_projected[b * units + unit] * lanes.load(step.given_query + b * dim + i);
        lanes.store(to_weight + unit * dim + i, total);
      });
      for (Index b = 0; b < B && to_given; ++b)
        add_scaled(to_given + b * dim, step.query_weight + unit * dim,
                   to_projected[b * units + unit], dim);
    }
  }
};

}  // namespace

void attention_step_forward(const Call& call) {
  const Step step(call);
  const Index S = step.S, H = step.H, h = step.h, d = step.d;
  float* out = call.floats("out", {step.B, H, d});
  float* weights = call.floats("weights", {step.B, H, S});
  step.team.run(step.B * H, step.work, [&](Tasks& tasks) {
    const Scratch<Index> kept(S);
    const Scratch<> row(round_up(S, kLanes));
    for (Index own; tasks.next(own);) {
      const Index b = own / H, head = own % H, count = step.list_keys(b, kept);
      const float *query = step.query + own * h, *weight = step.weight + head * h;
      if (step.query_weight) step.project_query(b, head);
      for (Index k = 0; k < count; ++k) {
        const float* key = step.key + step.place(b, kept[k], head) * h;
        Vec total{};
        for_lanes(h, [&](Index u, auto lanes) VRK_LAMBDA {
          total +=
              lanes.load(weight + u) * step.activate(lanes.load(query + u) + lanes.load(key + u));
        });
        row[k] = sum(total);
      }
      std::fill(row + count, row + round_up(count, kLanes), -kInfinity);
      softmax(row, round_up(count, kLanes));
      clear(out + own * d, d);
      clear(weights + own * S, S);
      for (Index k = 0; k < count; ++k) {
        weights[own * S + kept[k]] = row[k];
        add_scaled(out + own * d, step.value + step.place(b, kept[k], head) * d, row[k], d);
      }
      if (step.shares) std::copy_n(weights + own * S, S, step.shares + own * S);
    }
  });
}

// A task takes one head of one sample's keys, or of the shared keys for all samples in turn.
void attention_step_backward(const Call& call) {
  const Step step(call);
  if (!step.shares) reject("kept", "is missing");
  const StepBackward backward{step};
  const double work = 2 * step.work * step.B / std::max<Index>(step.memories, 1);
  step.team.run(step.memories * step.H, work, [&](Tasks& tasks) {
    const Scratch<Index> kept(step.S);
    const Scratch<> to_share(step.S);
    for (Index task; tasks.next(task);) {
      const Index memory = task / step.H, head = task % step.H;
      backward.clear_memory(memory, head);
      for (Index b = memory; b < step.B; b += step.memories)
        backward.add_sample(b, head, kept, to_share);
    }
  });
  if (step.query_weight) backward.through_projection();
}

}  // namespace vrk::VRK_ISA
