// The vectors of a row of H heads with C channels each, and the softmax of edges that hold one
// number for each head.
#pragma once

#include <vector>

#include "parallel.h"

namespace vrk::VRK_ISA {

// Vectors that a loop over edges sums in registers. None of them spans two heads. The last group
// is filled up with copies of a vector, so a loop must load all of a group before it stores any.
struct VectorGroup {
  static constexpr int kSize = 4;
  Index column[kSize], head[kSize];
  int count[kSize];

  template <bool Ragged>
  VRK_INLINE auto lanes(int v) const {
    if constexpr (Ragged)
      return FirstLanes{count[v]};
    else
      return AllLanes{};
  }

  VRK_INLINE void prefetch(const float* row) const {
    VRK_UNROLL for (int v = 0; v < kSize; v += 16 / kLanes) __builtin_prefetch(row + column[v]);
  }
};

inline std::vector<VectorGroup> vector_groups(Index H, Index C) {
  const Index per_head = ceil_div(C, kLanes), vectors = H * per_head;
  std::vector<VectorGroup> groups(ceil_div(vectors, VectorGroup::kSize));
  for (Index slot = 0; slot < round_up(vectors, VectorGroup::kSize); ++slot) {
    const Index vector = std::min(slot, vectors - 1), channel = vector % per_head * kLanes;
    VectorGroup& group = groups[slot / VectorGroup::kSize];
    const Index v = slot % VectorGroup::kSize;
    group.head[v] = vector / per_head;
    group.column[v] = group.head[v] * C + channel;
    group.count[v] = static_cast<int>(std::min<Index>(kLanes, C - channel));
  }
  return groups;
}

// As `for_lanes`, but every count of lanes is a constant, which makes a partial store cheap.
template <class Body>
VRK_INLINE void for_heads(Index H, Body body) {
  Index h = 0;
  for (; h + kLanes <= H; h += kLanes) body(h, AllLanes{});
  for (; h + 4 <= H; h += 4) body(h, FirstLanes{4});
  for (; h + 2 <= H; h += 2) body(h, FirstLanes{2});
  if (h < H) body(h, FirstLanes{1});
}

// The sum of term(e) for e below `edges`. It goes in groups, which keeps a hub's rounding small.
template <class Term>
VRK_INLINE Vec sum_over(Index edges, Term term) {
  constexpr Index kGroup = 256;
  Vec total{};
  for (Index first = 0; first < edges; first += kGroup) {
    Vec group{};
    for (Index e = first; e < std::min(edges, first + kGroup); ++e) group += term(e);
    total += group;
  }
  return total;
}

// In place, down the columns of scores[edges, H]. A column of -inf gives zeros.
inline void softmax_of_edges(float* scores, Index edges, Index H) {
  for_heads(H, [=](Index h, auto lanes) VRK_LAMBDA {
    float* column = scores + h;
    Vec top = splat(std::numeric_limits<float>::lowest());
    for (Index e = 0; e < edges; ++e) top = at_least(top, lanes.load(column + e * H));
    const auto power = [=](Index e) VRK_LAMBDA { return exp(lanes.load(column + e * H) - top); };
    // A partial store would stall the load of the next edge, so the powers wait in whole vectors.
    constexpr Index kKept = 64;
    Vec kept[kKept];
    const Vec total =
        sum_over(edges, [&](Index e) VRK_LAMBDA { return kept[e % kKept] = power(e); });
    const Vec scale = total == 0.f ? Vec{} : 1.f / total;
    for (Index e = 0; e < edges; ++e)
      lanes.store(column + e * H, (edges <= kKept ? kept[e] : power(e)) * scale);
  });
}

// Turns each share times its gradient, in terms[edges, H], into the gradient of its score.
inline void softmax_of_edges_backward(float* terms, const float* shares, Index edges, Index H) {
  for_heads(H, [=](Index h, auto lanes) VRK_LAMBDA {
    const Vec total =
        sum_over(edges, [=](Index e) VRK_LAMBDA { return lanes.load(terms + e * H + h); });
    for (Index at = h; at < edges * H; at += H)
      lanes.store(terms + at, lanes.load(terms + at) - lanes.load(shares + at) * total);
  });
}

}  // namespace vrk::VRK_ISA
