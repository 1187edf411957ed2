// The stable sort that groups a graph's edges into the rows of an ordering.
#pragma once

#include <utility>

#include "parallel.h"

namespace vrk::VRK_ISA {

constexpr Index kRun = 4096;  // edges in a task
constexpr Index kEdgesAhead = 24;

template <class Body>
void for_runs(const Team& team, Index count, Body body) {
  team.for_each(ceil_div(count, kRun), 4 * kRun,
                [&](Index run) { body(run * kRun, std::min(count, (run + 1) * kRun)); });
}

// place(e, where it goes) for each edge, after expect(about where) for some of them.
// A thread counts, and later places, one stretch of the edges. A stable sort has only one result,
// so the number of stretches does not show in it.
template <class Key, class Place, class Expect>
void counting_sort(const Team& team, Index E, Index rows, std::int32_t* offsets, Key key_of,
                   Place place, Expect expect) {
  const Index stretches = std::clamp<Index>(E / std::max(rows, kRun), 1, team.threads);
  const Index stride = round_up(rows, 32);  // threads share no cache line
  const Scratch<std::int32_t> counts(stretches * stride);
  const auto for_stretches = [&](auto body) {
    team.for_each(stretches, 8.0 * E / stretches, [&](Index stretch) {
      body(counts + stretch * stride, E * stretch / stretches, E * (stretch + 1) / stretches);
    });
  };

  for_stretches([=](std::int32_t* count, Index begin, Index end) {
    std::fill_n(count, rows, 0);
    for (Index e = begin; e < end; ++e) ++count[key_of(e)];
  });
  std::int32_t placed = 0;
  for (Index row = 0; row < rows; ++row) {
    offsets[row] = placed;
    for (Index stretch = 0; stretch < stretches; ++stretch)
      placed += std::exchange(counts[stretch * stride + row], placed);
  }
  offsets[rows] = placed;
  for_stretches([=](std::int32_t* next_place, Index begin, Index end) {
    for (Index e = begin; e < end; ++e) {
      if (e + kEdgesAhead < end) expect(next_place[key_of(e + kEdgesAhead)]);
      place(e, next_place[key_of(e)]++);
    }
  });
}

// An ordering's [3, E]: two fields, and the edge's number.
struct Listing {
  std::int32_t* data;
  Index E;

  std::int32_t* row(Index index) const { return data + index * E; }
  void set(Index place, std::int32_t first, std::int32_t second, std::int32_t number) const {
    row(0)[place] = first;
    row(1)[place] = second;
    row(2)[place] = number;
  }
  void expect(Index place) const {
    for (Index index = 0; index < 3; ++index) __builtin_prefetch(row(index) + place, 1);
  }
};

}  // namespace vrk::VRK_ISA
