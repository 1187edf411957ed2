// The inner loops of propagate_relations: a block of rows, for one slice of the columns.
//
// A tile holds each row's own operand on entry, if it has one, and its result on return. With `g`
// the gradient of an edge's target, `w` its weight, and `m = message(x, relation)`:
//
//   result       rows      gathered   an edge's term
//   out          targets   x          w m
//   ties         targets   x          1 where w m is the row's maximum or minimum
//   d x          sources   g          g w ∂m/∂x
//   d relation   sources   g          g w ∂m/∂relation, into a table of the part's own
//   d weight     sources   g          g m, summed over the columns
//
// Under max and min, `g` counts only where w m is the target's extreme.
#pragma once

#include "row_parts.h"

namespace vrk::VRK_ISA {

// A row's sums fill half the registers of a narrow chip, and four cache lines on any other.
constexpr int kMostVectors = std::min(8, 64 / kLanes);
constexpr Index kMostWidth = kMostVectors * kLanes;

// For a whole number of vectors.
VRK_INLINE bool has_nonzero(const float* values, Index n) {
  Bits any{};
  for (Index i = 0; i < n; i += kLanes) any |= (Bits)load(values + i);
  any <<= 1;  // without the signs
  std::uint64_t words[kLanes / 2], all = 0;
  std::memcpy(words, &any, sizeof any);
  for (std::uint64_t word : words) all |= word;
  return all;
}

inline bool are_finite(const float* values, Index n) {
  Bits spoiled{};  // adding one to the highest exponent carries into the sign
  for_lanes(n, [&](Index i, auto lanes) VRK_LAMBDA {
    spoiled |= (Bits)magnitude(lanes.load(values + i)) + 0x00800000u;
  });
  std::uint32_t any = 0;
  for (int i = 0; i < kLanes; ++i) any |= spoiled[i];
  return !(any >> 31);
}

// What the loops read and write for one slice. Tables have the tile's width.
struct Walk {
  const Ordering* ordering;
  const float* weights;   // [E] in the ordering's order, or null
  const float* gathered;  // [N, width]
  const float* relation;  // [R, width]
  const float* extremes;  // [N, width], in backward under max and min
  const std::uint8_t*
      nonzero;             // [N]; if given, edges from the other rows of `gathered` add nothing
  float sign;              // -1 under min, as a minimum is minus the maximum of the negatives
  bool wants_x;            // the rest is for backward
  bool skips_zero_states;  // a source whose state is zero adds nothing to the next two
  float* grad_relation;    // [R, width], or null
  float* grad_weights;     // [E], or null
};

using Loop = void (*)(const Walk&, const RowBlock&, float* tile);

template <int Vectors, bool Adds>
struct Loops {
  static constexpr Index kWidth = Vectors * kLanes;
  static constexpr Index kEdgesAhead = Vectors > 2 ? 8 : 16;

  static VRK_INLINE Vec message(Vec state, Vec relation) {
    return Adds ? state + relation : state * relation;
  }

  template <class Body>
  static VRK_INLINE void for_vectors(Body body) {
    VRK_UNROLL
    for (int v = 0; v < Vectors; ++v) body(v, v * kLanes);
  }

  static VRK_INLINE void prefetch(const float* row) {
    VRK_UNROLL
    for (Index at = 0; at < kWidth; at += 16) __builtin_prefetch(row + at);
  }

  // body(edge, its neighbour's place in a table, its type's, its weight) over the i-th row.
  template <bool ReadsExtremes = false, class Body>
  static VRK_INLINE void for_edges(const Walk& walk, const RowBlock& block, Index i, Body body) {
    const std::int32_t *neighbours = walk.ordering->neighbours, *types = walk.ordering->types;
    const Index last = walk.ordering->edges - 1;
    for (Index e = block.bounds[i], end = block.bounds[i + 1]; e < end; ++e) {
      if (!walk.nonzero) {
        const Index soon = neighbours[std::min(e + kEdgesAhead, last)] * kWidth;
        prefetch(walk.gathered + soon);
        if (ReadsExtremes) prefetch(walk.extremes + soon);
      } else if (!walk.nonzero[neighbours[e]]) {
        continue;
      }
      body(e, neighbours[e] * kWidth, types[e] * kWidth, walk.weights ? walk.weights[e] : 1.f);
    }
  }

  // From `start`, total = fold(total, m, w, the row's own vector) for each edge. The walk is a
  // copy, which no store can change, so its fields stay in registers.
  template <class Fold>
  static VRK_INLINE void reduce(const Walk walk, const RowBlock& block, float* tile, float start,
                                Fold fold) {
    for (Index i = 0; i < block.rows; ++i, tile += kWidth) {
      Vec totals[Vectors];
      for_vectors([&](int v, Index) VRK_LAMBDA { totals[v] = splat(start); });
      for_edges(walk, block, i, [&](Index, Index source, Index type, float w) VRK_LAMBDA {
        const float *state = walk.gathered + source, *relation = walk.relation + type;
        for_vectors([&](int v, Index at) VRK_LAMBDA {
          totals[v] = fold(totals[v], message(load(state + at), load(relation + at)), w, tile + at);
        });
      });
      for_vectors([&](int v, Index at) VRK_LAMBDA { store(tile + at, totals[v]); });
    }
  }

  static void sums(const Walk& walk, const RowBlock& block, float* tile) {
    reduce(walk, block, tile, 0,
           [](Vec total, Vec m, float w, const float*) VRK_LAMBDA { return total + m * w; });
  }

  // Gives the maxima of sign * w m.
  static void maxima(const Walk& walk, const RowBlock& block, float* tile) {
    reduce(walk, block, tile, -kInfinity,
           [sign = walk.sign](Vec top, Vec m, float w, const float*) VRK_LAMBDA {
             const Vec term = m * (sign * w);
             return (Vec)((Bits)at_least(top, term) | (Bits)(term != term));  // all ones are a NaN
           });
  }

  static void ties(const Walk& walk, const RowBlock& block, float* tile) {
    reduce(walk, block, tile, 0, [](Vec count, Vec m, float w, const float* extreme) VRK_LAMBDA {
      return count + (m * w == load(extreme) ? splat(1) : Vec{});
    });
  }

  template <bool Extreme, bool WantsRelation, bool WantsWeights>
  static VRK_INLINE void row_gradients(const Walk& walk, const RowBlock& block, Index i,
                                       float* row) {
    Vec totals[Vectors] = {};
    for_edges<Extreme>(walk, block, i, [&](Index e, Index target, Index type, float w) VRK_LAMBDA {
      const float *incoming = walk.gathered + target, *relations = walk.relation + type;
      const float* extremes = Extreme ? walk.extremes + target : nullptr;
      float* grad_relation = WantsRelation ? walk.grad_relation + type : nullptr;
      Vec grad_weight{};
      for_vectors([&](int v, Index at) VRK_LAMBDA {
        const Vec state = load(row + at), relation = load(relations + at);
        Vec g = load(incoming + at);
        // A product and not a choice, so that a NaN reaches the other edges, as in PyTorch.
        if (Extreme) g *= message(state, relation) * w == load(extremes + at) ? splat(1) : Vec{};
        if (WantsWeights) grad_weight += g * message(state, relation);
        g *= w;
        totals[v] += Adds ? g : g * relation;
        if (WantsRelation) AllLanes{}.add(grad_relation + at, Adds ? g : g * state);
      });
      if (WantsWeights) walk.grad_weights[e] += sum(grad_weight);
    });
    for_vectors([&](int v, Index at) VRK_LAMBDA { store(row + at, totals[v]); });
  }

  template <bool Extreme>
  static void gradients(const Walk& given, const RowBlock& block, float* tile) {
    Walk walk = given;
    // A gradient of zero times an infinite state is NaN, so such a block skips no edge.
    if (walk.nonzero && walk.grad_relation && !are_finite(tile, block.rows * kWidth))
      walk.nonzero = nullptr;
    for (Index i = 0; i < block.rows; ++i, tile += kWidth) {
      if (!walk.grad_relation || (walk.skips_zero_states && !has_nonzero(tile, kWidth))) {
        if (walk.wants_x) row_gradients<Extreme, false, false>(walk, block, i, tile);
      } else if (walk.grad_weights) {
        row_gradients<Extreme, true, true>(walk, block, i, tile);
      } else {
        row_gradients<Extreme, true, false>(walk, block, i, tile);
      }
    }
  }
};

// choose(the Loops of that width and message).
template <int Vectors = 1, class Choose>
Loop loop_for(Index width, bool adds, Choose choose) {
  if constexpr (Vectors < kMostVectors)
    if (width > Vectors * kLanes) return loop_for<2 * Vectors>(width, adds, choose);
  return adds ? choose(Loops<Vectors, true>{}) : choose(Loops<Vectors, false>{});
}

}  // namespace vrk::VRK_ISA
