// Prepares a RelationGraph: its three orderings, by four stable counting sorts.
//
//   as given -> by type -> by source
//                       -> by target -> by type
//
// Each sort keeps the order of the one before, which gives a row its second key.
#include <utility>

#include "huge_pages.h"
#include "parallel.h"

namespace vrk::VRK_ISA {
namespace {

enum Field { kSource, kTarget, kType, kNumber };

// Moved as a whole, so that placing an edge misses the cache once and not once for each field.
struct alignas(16) Edge {
  std::int32_t fields[4];
};

// A thread counts, and later places, one stretch of the edges. A stable sort has only one result,
// so the number of stretches does not show in it.
template <class Read, class Write>
void counting_sort(const Team& team, Index E, Field key, Index rows, std::int32_t* offsets,
                   Read read, Write write) {
  const Index stretches = std::clamp<Index>(E / std::max<Index>(rows, 4096), 1, team.threads);
  const Index stride = round_up(rows, 32);  // threads share no cache line
  const Scratch<std::int32_t> counts(stretches * stride);
  const auto for_stretches = [&](auto body) {
    team.for_each(stretches, 8.0 * E / stretches, [&](Index stretch) {
      body(counts + stretch * stride, E * stretch / stretches, E * (stretch + 1) / stretches);
    });
  };

  for_stretches([&](std::int32_t* count, Index begin, Index end) {
    std::fill_n(count, rows, 0);
    for (Index e = begin; e < end; ++e) {
      const Index row = read(e).fields[key];
      if (row < 0 || row >= rows) reject("edges", "holds an index out of range");
      ++count[row];
    }
  });
  std::int32_t placed = 0;
  for (Index row = 0; row < rows; ++row) {
    offsets[row] = placed;
    for (Index stretch = 0; stretch < stretches; ++stretch)
      placed += std::exchange(counts[stretch * stride + row], placed);
  }
  offsets[rows] = placed;
  for_stretches([&](std::int32_t* next_place, Index begin, Index end) {
    for (Index e = begin; e < end; ++e) {
      const Edge edge = read(e);
      write(next_place[edge.fields[key]]++, edge);
    }
  });
}

// Writes an edge into an ordering's [3, E].
template <Field First, Field Second>
auto listing_in(std::int32_t* listed, Index E) {
  return [=](Index place, const Edge& edge) {
    listed[place] = edge.fields[First];
    listed[E + place] = edge.fields[Second];
    listed[2 * E + place] = edge.fields[kNumber];
  };
}

}  // namespace

void order_edges(const Call& call) {
  const Team team(call);
  const Index E = call.dim("edges", 1);
  const Index N = call.dim("target_offsets", 0) - 1, R = call.dim("type_offsets", 0) - 1;
  if (N < 0 || R < 0) reject("offsets", "are empty");
  const std::int32_t* given = call.indices("edges", {3, E});
  std::int32_t* type_offsets = call.indices("type_offsets", {R + 1});
  const auto new_listing = [&](std::string_view name) {
    std::int32_t* listed = call.indices(name, {3, E});
    advise_huge_pages(listed, 3 * E * sizeof *listed);
    return listed;
  };

  const Scratch<Edge> room(2 * E);
  advise_huge_pages(room, 2 * E * sizeof(Edge));
  Edge *by_type = room, *by_node = room + E;
  const auto as_given = [=](Index e) {
    return Edge{{given[e], given[E + e], given[2 * E + e], static_cast<std::int32_t>(e)}};
  };
  const auto from = [](const Edge* edges) { return [=](Index e) { return edges[e]; }; };
  const auto into = [](Edge* edges) { return [=](Index e, const Edge& edge) { edges[e] = edge; }; };
  const auto sort_by_node = [&](Field key, std::string_view offsets, auto list) {
    counting_sort(team, E, key, N, call.indices(offsets, {N + 1}), from(by_type), into(by_node));
    constexpr Index kRun = 4096;
    team.for_each(ceil_div(E, kRun), 4 * kRun, [&](Index run) {
      for (Index e = run * kRun; e < std::min(E, (run + 1) * kRun); ++e) list(e, by_node[e]);
    });
  };

  counting_sort(team, E, kType, R, type_offsets, as_given, into(by_type));
  sort_by_node(kSource, "source_offsets", listing_in<kTarget, kType>(new_listing("by_source"), E));
  sort_by_node(kTarget, "target_offsets", listing_in<kSource, kType>(new_listing("by_target"), E));
  counting_sort(team, E, kType, R, type_offsets, from(by_node),
                listing_in<kSource, kTarget>(new_listing("by_type"), E));
}

}  // namespace vrk::VRK_ISA
