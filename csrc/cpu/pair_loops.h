// The inner loops of the pairwise scores. Without edge features they take one source at a time,
// which stays in registers. With them they take four pairs, as a tile of the features' projection.
#pragma once

#include "pair_tile.h"

namespace vrk::VRK_ISA {

constexpr Index kMostColumns = 64;  // that one call scores

// Sets out[from, to) to source i's totals with those of its columns. `out` has room for a multiple
// of four.
template <class Form, class Columns>
void score_row(Form form, const Tile& tile, Index i, Columns columns, Index from, Index to,
               float* out) {
  const PanelRows a = tile.a, b = tile.b;
  const float* w = tile.w;
  const Index width = tile.width;
  for (Index j = from; j < to; j += 4) {
    const float *own = a.at(i, 0), *targets[4];
    VRK_UNROLL for (int c = 0; c < 4; ++c) targets[c] = b.at(columns[std::min(j + c, to - 1)], 0);
    Vec totals[4] = {};
    for (Index u = 0, panel = 0; u < width; u += kPairWidth, panel += b.stride, own += a.stride) {
      const Vec source[2] = {load(own), load(own + kLanes)};
      const Vec weight[2] = {load(w + u), load(w + u + kLanes)};
      VRK_UNROLL for (int c = 0; c < 4; ++c) {
        const float* target = targets[c] + panel;
        const Vec x[2] = {source[0] + load(target), source[1] + load(target + kLanes)};
        form.score(x, weight, totals[c]);
      }
    }
    store(out + j, sums(totals));
  }
}

// Adds `Count` vectors of one source's fractions, from unit u, to a vector for each of its columns.
template <int Count, class Columns>
VRK_INLINE void add_fractions(const Tile& tile, const float* w, Index i, Index u, Columns columns,
                              Index from, Index to, Vec* totals) {
  Vec own[Count], above[Count];
  const float* b[Count];
  VRK_UNROLL for (int v = 0; v < Count; ++v) {
    own[v] = load(tile.a.at(i, u) + v / 2 * tile.a.stride + v % 2 * kLanes);
    above[v] = own[v] * load(w + u + v * kLanes);
    b[v] = tile.b.at(0, u) + v / 2 * tile.b.stride + v % 2 * kLanes;
  }
  for (Index j = from; j < to; ++j) {
    const auto unit = [&](int v) VRK_LAMBDA {
      return Fraction{above[v], own[v] + load(b[v] + columns[j] * kPairWidth)};
    };
    Fraction all = unit(0) + unit(1);
    if constexpr (Count == 4) all = all + (unit(2) + unit(3));
    totals[j - from] += all.value();
  }
}

// As `score_row`, with the totals of w r for a factored tanh. No |w| is over one, or a fraction
// could overflow.
template <class Columns>
void score_factored_row(const Tile& tile, const float* w, Index i, Columns columns, Index from,
                        Index to, float* out) {
  Vec totals[kMostColumns];
  std::fill_n(totals, round_up(to - from, 4), Vec{});
  Index u = 0;
  for (; tile.shares_by_four && u + 4 * kLanes <= tile.width; u += 4 * kLanes)
    add_fractions<4>(tile, w, i, u, columns, from, to, totals);
  for (; u < tile.width; u += 2 * kLanes)
    add_fractions<2>(tile, w, i, u, columns, from, to, totals);
  for (Index j = 0; j < to - from; j += 4)
    store(out + from + j, sums({totals[j], totals[j + 1], totals[j + 2], totals[j + 3]}));
}

// One source's gradients in one panel, before the factor w. Sets `grad_a`, and adds to the others.
template <class Form, class Columns>
VRK_INLINE void derive_row(Form form, const float* a, const float* b, const float* grad,
                           Columns columns, float* grad_a, float* grad_b, float* grad_w) {
  const Vec source[2] = {load(a), load(a + kLanes)};
  Vec values[2] = {}, slopes[2] = {};
  const auto add = [&](Index j, const auto& x) VRK_LAMBDA {
    Vec value[2], slope[2];
    form.derive(x, splat(grad[j]), value, slope);
    VRK_UNROLL for (int v = 0; v < 2; ++v) {
      values[v] += value[v];
      slopes[v] += slope[v];
      AllLanes{}.add(grad_b + columns[j] * kPairWidth + v * kLanes, slope[v]);
    }
  };
  const auto target = [=](Index j) VRK_LAMBDA { return b + columns[j] * kPairWidth; };
  if constexpr (std::is_same_v<Form, FactoredTanh>) {
    // Divisions run two pairs ahead of their use, or too many instructions would wait for them.
    const Index last = columns.count - 1;
    auto first = form.prepare(source, target(0));
    auto second = form.prepare(source, target(std::min<Index>(1, last)));
    Index j = 0;
    for (; j + 3 <= last; j += 2) {
      add(j, first);
      first = form.prepare(source, target(j + 2));
      add(j + 1, second);
      second = form.prepare(source, target(j + 3));
    }
    add(j, first);
    if (j + 1 <= last) add(j + 1, second);
    if (j + 2 <= last) add(j + 2, form.prepare(source, target(j + 2)));
  } else {
    for (Index j = 0; j < columns.count; ++j) {
      const Vec x[2] = {source[0] + load(target(j)), source[1] + load(target(j) + kLanes)};
      add(j, x);
    }
  }
  VRK_UNROLL for (int v = 0; v < 2; ++v) {
    store(grad_a + v * kLanes, slopes[v]);
    AllLanes{}.add(grad_w + v * kLanes, values[v]);
  }
}

// body(count, first pair) over the pairs from `first` to `end`: by fours, and then singly.
template <class Body>
VRK_INLINE void for_pair_groups(Index first, Index end, Body body) {
  for (; first + 4 <= end; first += 4) body(std::integral_constant<int, 4>{}, first);
  for (; first < end; ++first) body(std::integral_constant<int, 1>{}, first);
}

// body(unit, where the pairs' sources are, where their targets are, x) for each panel, with
// x[pair][vector] the activation's argument, edge features included.
template <int Count, class Body>
VRK_INLINE void for_panels_of_pairs(const Tile& tile, Index first, Body body) {
  const Index E = tile.problem.E, units = tile.units;
  const PanelRows a = tile.a, b = tile.b;
  const float *features[Count], *projection = tile.projection;
  Index source[Count], target[Count];
  VRK_UNROLL for (int c = 0; c < Count; ++c) {
    features[c] = tile.features(first + c);
    source[c] = tile.ends[first + c].source * kPairWidth;
    target[c] = tile.ends[first + c].target * kPairWidth;
  }
  for (Index u = 0; u < units; u += kPairWidth) {
    Vec x[Count][2];
    VRK_UNROLL for (int c = 0; c < Count; ++c) VRK_UNROLL for (int v = 0; v < 2; ++v) x[c][v] =
        load(a.data + source[c] + v * kLanes) + load(b.data + target[c] + v * kLanes);
    for (Index e = 0; e < E; ++e, projection += kPairWidth) {
      const Vec row[2] = {load(projection), load(projection + kLanes)};
      VRK_UNROLL for (int c = 0; c < Count; ++c) {
        const Vec feature = splat(features[c][e]);
        VRK_UNROLL for (int v = 0; v < 2; ++v) x[c][v] += feature * row[v];
      }
    }
    // An infinite feature times the projection's padding is NaN, which would reach the score.
    if (u + kPairWidth > units) {
      VRK_UNROLL for (int v = 0; v < 2; ++v) {
        const auto real = lane_numbers() < static_cast<float>(units - u - v * kLanes);
        VRK_UNROLL for (int c = 0; c < Count; ++c) x[c][v] = real ? x[c][v] : Vec{};
      }
    }
    body(u, source, target, x);
    VRK_UNROLL for (int c = 0; c < Count; ++c) source[c] += a.stride, target[c] += b.stride;
  }
}

// Spreads a tile's prefetches over its pairs: a source's go with its first pair.
struct PairPrefetcher {
  const Tile& tile;
  Index source = 0;

  VRK_INLINE void reach(Index pair) {
    for (; source <= tile.ends[pair].source; ++source) tile.prefetch_next(source, 0, tile.units);
  }
};

// Adds to totals[pair].
template <class Form>
void score_pairs(Form form, const Tile& tile, float* totals) {
  const float* w = tile.w;
  PairPrefetcher prefetcher{tile};
  for_pair_groups(0, tile.list.count, [&](auto count, Index first) VRK_LAMBDA {
    constexpr int kCount = decltype(count)::value;
    prefetcher.reach(first);
    Vec total[kCount] = {};
    for_panels_of_pairs<kCount>(tile, first, [&](Index u, auto&, auto&, auto& x) VRK_LAMBDA {
      const Vec weight[2] = {load(w + u), load(w + u + kLanes)};
      VRK_UNROLL for (int c = 0; c < kCount; ++c) form.score(x[c], weight, total[c]);
    });
    if constexpr (kCount == 4)
      store(totals + first, load<Quad>(totals + first) + sums(total));
    else
      totals[first] += sum(total[0]);
  });
}

// Where `derive_pairs` leaves its results, all before the factor w.
struct PairGradients {
  float *a, *b, *w;  // added to, and laid out as the tile's
  float* slopes;     // a row for each pair
  Index slope_stride;
};

template <class Form>
void derive_pairs(Form form, const Tile& tile, Index begin, Index end, const float* grad,
                  const PairGradients out) {
  PairPrefetcher prefetcher{tile, tile.ends[begin].source};
  for_pair_groups(begin, end, [&](auto count, Index first) VRK_LAMBDA {
    constexpr int kCount = decltype(count)::value;
    prefetcher.reach(first);
    float* slopes = out.slopes + (first - begin) * out.slope_stride;
    // A source's sum runs on in registers, as a load would have to wait for the last pair's store.
    std::uint32_t continues[kCount];
    VRK_UNROLL for (int c = 0; c < kCount; ++c) continues[c] =
        c == 0 || tile.ends[first + c].source == tile.ends[first + c - 1].source ? ~0u : 0;
    const auto derive = [&](Index u, auto& source, auto& target, auto& x) VRK_LAMBDA {
      Vec values[2] = {},
          to_source[2] = {load(out.a + source[0]), load(out.a + source[0] + kLanes)};
      VRK_UNROLL for (int c = 0; c < kCount; ++c) {
        Vec value[2], slope[2];
        form.derive(x[c], splat(grad[first + c]), value, slope);
        VRK_UNROLL for (int v = 0; v < 2; ++v) {
          values[v] += value[v];
          to_source[v] = (Vec)((Bits)to_source[v] & continues[c]) + slope[v];
          store(out.a + source[c] + v * kLanes, to_source[v]);
          AllLanes{}.add(out.b + target[c] + v * kLanes, slope[v]);
          store(slopes + c * out.slope_stride + u + v * kLanes, slope[v]);
        }
      }
      VRK_UNROLL for (int v = 0; v < 2; ++v) AllLanes{}.add(out.w + u + v * kLanes, values[v]);
    };
    for_panels_of_pairs<kCount>(tile, first, derive);
  });
}

}  // namespace vrk::VRK_ISA
