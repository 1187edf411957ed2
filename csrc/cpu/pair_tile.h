// A call of pair_scores, and one thread's copy of the part of it that the thread is working on.
#pragma once

#include <type_traits>

#include "pair_forms.h"
#include "pair_list.h"
#include "stored.h"

namespace vrk::VRK_ISA {

constexpr Index kSlice = 128;  // hidden units at a time: the targets' rows then stay near L1

struct Pairs {
  const Call& call;
  const Team team{call};
  const Index B = call.dim("source", 0), T = call.dim("source", 1), N = call.dim("source", 2);
  const Index S = call.dim("target", 2), h = call.dim("source", 3);
  const Index E = call.has("edges") ? call.dim("edges", 3) : 0;
  const bool relu = call.integer("relu");
  const bool packed = call.integer("packed");
  const float negative_slope = static_cast<float>(call.real("negative_slope"));
  const Stored source{call, "source", {B, T, N, h}}, target{call, "target", {B, T, S, h}};
  const float* edges = call.optional_floats("edges", {B, N, S, E});
  const PairMasks masks{N, S, call.optional_mask("source_mask", {B, N}),
                        call.optional_mask("target_mask", {B, S}),
                        call.optional_mask("edge_mask", {B, N, S})};
  const Index slices = std::max<Index>(1, ceil_div(h, kSlice));
  const Index padded = round_up(h, kPairWidth), widest = std::min(padded, kSlice);
  // Padded with zeros: weight as [T, padded], and edge_weight as [T, panel, E, kPairWidth].
  const Scratch<> weight{T * padded}, projection{T * padded * E};

  explicit Pairs(const Call& arguments) : call(arguments) {
    const Stored given{call, "weight", {T, h}};
    const float* edge_weight = E ? call.floats("edge_weight", {T, h, E}) : nullptr;
    clear(weight, T * padded), clear(projection, T * padded * E);
    for (Index step = 0; step < T; ++step) {
      given.copy_to(weight + step * padded, step * h, h);
      for (Index u = 0; u < h && E; ++u) {
        float* column = projection + step * padded * E + projection_offset(u);
        for (Index e = 0; e < E; ++e) column[e * kPairWidth] = *edge_weight++;
      }
    }
  }

  Index projection_offset(Index unit) const {
    return unit / kPairWidth * kPairWidth * E + unit % kPairWidth;
  }
};

// The rows of a slice as [panel][row][kPairWidth], so that a loop over rows reads memory in order.
// Whole rows would lie a power of two apart, and fall into a few sets of the cache.
struct PanelRows {
  float* data;
  Index stride;  // from one panel to the next

  PanelRows(float* memory, Index rows) : data(memory), stride((rows | 1) * kPairWidth) {}
  static Index size(Index rows, Index width) { return (rows | 1) * width; }

  VRK_INLINE float* at(Index row, std::size_t unit) const {
    return data + unit / kPairWidth * stride + row * kPairWidth + unit % kPairWidth;
  }
};

// A pair's source and target, as positions in a PairList.
struct Ends {
  std::int32_t source, target;
};

// One thread's squeezed and padded copy of a slice of one graph's step.
class Tile {
 public:
  enum Pass { kForward, kBackward };

  // It holds up to `rows` sources.
  Tile(const Pairs& pairs, Pass pass, Index rows)
      : problem(pairs),
        ends(pairs.E ? rows * pairs.S : 0),
        pass_(pass),
        sources_(PanelRows::size(rows, pairs.widest)),
        targets_(PanelRows::size(pairs.S, pairs.widest)) {}

  const Pairs& problem;
  PairList list{problem.masks};
  const Scratch<Ends> ends;  // of each pair, if there are edge features

  PanelRows a{nullptr, 0}, b{nullptr, 0};  // the sources and the targets
  const float *w = nullptr, *projection = nullptr;
  Index units = 0, width = 0;  // of this slice, and padded
  bool factored = false;       // `a` and `b` hold exponentials
  bool shares_by_four = false;

  void select(Index sample, Index top, Index end) {
    list.select(sample, top, end);
    a = {sources_, list.n}, b = {targets_, list.s};
    if (!problem.E) return;
    edges_ = problem.edges + sample * problem.N * problem.S * problem.E;
    for_pairs([&](Index pair, Index i, Index j) VRK_LAMBDA {
      ends[pair] = {static_cast<std::int32_t>(i), static_cast<std::int32_t>(j)};
    });
  }

  // body(the pair's number, its source's position, its target's position)
  template <class Body>
  VRK_INLINE void for_pairs(Body body) const {
    list.visit([&](auto columns_of) VRK_LAMBDA {
      for (Index i = 0, pair = 0; i < list.n; ++i) {
        const auto columns = columns_of(list.sources[i]);
        for (Index j = 0; j < columns.count; ++j) body(pair++, i, columns[j]);
      }
    });
  }

  // A pair's offset in [N, S].
  VRK_INLINE Index place(Index i, Index j) const {
    return list.sources[i] * problem.S + list.targets[j];
  }

  // Where a pair's features begin in [N, S, E], and those features.
  VRK_INLINE Index features_place(Index pair) const {
    return place(ends[pair].source, ends[pair].target) * problem.E;
  }
  VRK_INLINE const float* features(Index pair) const { return edges_ + features_place(pair); }

  void fetch(Index sample, Index step, Index first_unit) {
    units = std::min(kSlice, problem.h - first_unit);
    width = round_up(units, kPairWidth);
    w = problem.weight + step * problem.padded + first_unit;
    projection = problem.projection + (step * problem.padded + first_unit) * problem.E;

    const Index group = sample * problem.T + step;
    const Index first_source = group * problem.N * problem.h + first_unit;
    const Index first_target = group * problem.S * problem.h + first_unit;
    const auto copy_both = [&](auto of_source, auto of_target) {
      return std::pair{copy_rows(problem.source, first_source, list.sources, list.n, a, of_source),
                       copy_rows(problem.target, first_target, list.targets, list.s, b, of_target)};
    };
    factored = false;
    if (!problem.relu && !problem.E) {  // nearly always in range, so it is tried first
      const auto factor = [](float sign) {
        return [=](Vec x) VRK_LAMBDA { return FactoredTanh::factor(x, sign); };
      };
      const auto [top_a, top_b] = copy_both(factor(pass_ == kForward ? -1 : 1), factor(1));
      const float reach = top_a + top_b;
      factored = reach <= FactoredTanh::kLargestSum && reach >= FactoredTanh::kSmallestSum;
      shares_by_four = std::max(top_a, top_b) <= FactoredTanh::kLargestForFour;
    }
    const auto unchanged = [](Vec x) VRK_LAMBDA { return x; };
    if (!factored) copy_both(unchanged, unchanged);

    const bool last_slice = first_unit + units == problem.h;
    const Index next_group = std::min(group + last_slice, problem.B * problem.T - 1);
    const Index next_unit = last_slice ? 0 : first_unit + units;
    next_sources_ = next_group * problem.N * problem.h + next_unit;
    next_targets_ = next_group * problem.S * problem.h + next_unit;
  }

  // Spread over a slice's arithmetic, this hides the wait for the next slice's rows. Source i asks
  // for `count` units of its own row, and of its share of the targets'.
  VRK_INLINE void prefetch_next(Index i, Index unit, Index count) const {
    const Index h = problem.h;
    problem.source.prefetch(next_sources_ + list.sources[i] * h + unit, count);
    for (Index j = i; j < list.s; j += list.n)
      problem.target.prefetch(next_targets_ + list.targets[j] * h + unit, count);
  }

  // body(form), for a tile that is not factored.
  template <class Body>
  VRK_INLINE void with_plain_form(Body body) const {
    if (!problem.relu) return body(Tanh{});
    if (problem.negative_slope == 0) return body(Relu{});
    body(LeakyRelu{problem.negative_slope});
  }

 private:
  const Pass pass_;
  const Scratch<> sources_, targets_;
  const float* edges_ = nullptr;               // of this sample
  Index next_sources_ = 0, next_targets_ = 0;  // where the likely next slice begins

  // Stores change(x) for each x of the kept rows, and returns the largest |x|.
  template <class Change>
  __attribute__((noinline)) float copy_rows(const Stored& in, Index at, const Index* kept,
                                            Index count, const PanelRows out, Change change) const {
    const Index h = problem.h, length = units, last = width - kLanes;
    Vec top{};
    for (Index i = 0; i < count; ++i) {
      const Index ahead = at + kept[std::min(i + 4, count - 1)] * h;
      for (Index u = 0; u < length; u += 16) __builtin_prefetch(in.address(ahead + u));
      if (length <= last) store(out.at(i, last), change(Vec{}));
      in.read(at + kept[i] * h, length, [&](Index u, Vec x, auto) VRK_LAMBDA {
        store(out.at(i, u), change(x));
        top = at_least(top, magnitude(x));
      });
    }
    return largest(top);
  }
};

}  // namespace vrk::VRK_ISA
