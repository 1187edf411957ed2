// Prepares a RelationGraph: checks its edges, and makes its orderings by four stable counting
// sorts.
//
//   as given -> by type -> by source
//                       -> by target -> by type
//
// Each sort keeps the order of the one before, which gives a row its second key.
#include <string>

#include "counting_sort.h"
#include "fresh_memory.h"

namespace vrk::VRK_ISA {
namespace {

enum Field { kSource, kTarget, kType, kNumber };

// Moved as a whole, so that placing an edge misses the cache once and not once for each field.
struct alignas(16) Edge {
  std::int32_t fields[4];
};

// Narrows the argument `name` to int32, and refuses an index that is not below `limit`.
void copy_checked(const Call& call, std::string_view name, Index count, Index limit,
                  std::int32_t* out) {
  const auto copy = [&](const auto* in) {
    for_runs(Team(call), count, [=](Index begin, Index end) {
      Index outside = 0;  // its sign tells
      for (Index i = begin; i < end; ++i) {
        outside |= in[i] | (limit - 1 - static_cast<std::uint64_t>(in[i]));
        out[i] = static_cast<std::int32_t>(in[i]);
      }
      for (Index i = begin; outside < 0 && i < end; ++i)
        if (in[i] < 0 || in[i] >= limit)
          reject(name, "holds " + std::to_string(in[i]) + ", outside the range from 0 to " +
                           std::to_string(limit - 1));
    });
  };
  if (call.kind(name) == Kind::int64)
    copy(static_cast<const std::int64_t*>(call.data(name, Kind::int64, {count})));
  else
    copy(call.indices(name, {count}));
}

}  // namespace

void order_edges(const Call& call) {
  const Team team(call);
  const Index E = call.dim("edges", 1);
  const Index N = call.dim("target_offsets", 0) - 1, R = call.dim("type_offsets", 0) - 1;
  if (N < 0 || R < 0) reject("offsets", "are empty");
  const auto fresh = [&](std::string_view name) {
    const Listing listing{call.indices(name, {3, E}), E};
    map_in_parallel(team, listing.data, 3 * E * sizeof(std::int32_t));
    return listing;
  };
  const Listing given = fresh("edges"), by_type = fresh("by_type");
  const Listing by_source = fresh("by_source"), by_target = fresh("by_target");
  std::int32_t* type_offsets = call.indices("type_offsets", {R + 1});
  const Scratch<Edge> room(E);
  Edge* by_node = room;
  map_in_parallel(team, by_node, E * sizeof(Edge));
  copy_checked(call, "edge_index", 2 * E, N, given.row(kSource));
  copy_checked(call, "edge_type", E, R, given.row(kType));

  // Until they are filled, `by_type` and a row of `by_target` hold the first sort's result.
  std::int32_t* sorted_types = by_target.data;
  const auto expect_nothing = [](Index) {};  // types are few, so their places stay in the cache
  counting_sort(
      team, E, R, type_offsets, [=](Index e) { return given.row(kType)[e]; },
      [=](Index e, Index place) {
        by_type.set(place, given.row(kSource)[e], given.row(kTarget)[e],
                    static_cast<std::int32_t>(e));
      },
      expect_nothing);
  team.for_each(R, 1.0 * E / std::max<Index>(R, 1), [=](Index type) {
    std::fill(sorted_types + type_offsets[type], sorted_types + type_offsets[type + 1], type);
  });

  const auto sort_by_node = [&](Field own, Field other, std::string_view offsets, Listing out) {
    counting_sort(
        team, E, N, call.indices(offsets, {N + 1}), [=](Index e) { return by_type.row(own)[e]; },
        [=](Index e, Index place) {
          by_node[place] = {
              {by_type.row(0)[e], by_type.row(1)[e], sorted_types[e], by_type.row(2)[e]}};
        },
        [=](Index place) { __builtin_prefetch(by_node + place, 1); });
    for_runs(team, E, [=](Index begin, Index end) {
      for (Index e = begin; e < end; ++e) {
        const std::int32_t* fields = by_node[e].fields;
        out.set(e, fields[other], fields[kType], fields[kNumber]);
      }
    });
  };
  sort_by_node(kSource, kTarget, "source_offsets", by_source);
  sort_by_node(kTarget, kSource, "target_offsets", by_target);

  counting_sort(
      team, E, R, type_offsets, [=](Index e) { return by_target.row(1)[e]; },
      [=](Index e, Index place) {
        const std::int32_t* fields = by_node[e].fields;
        by_type.set(place, fields[kSource], fields[kTarget], fields[kNumber]);
      },
      expect_nothing);
}

}  // namespace vrk::VRK_ISA
