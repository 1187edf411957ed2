// The two orderings of graph attention. ops/graph_attention/grouping.py describes them.
#include "counting_sort.h"

namespace vrk::VRK_ISA {

// `edge_index` has been checked.
void group_by_target(const Call& call) {
  const Index given = call.dim("edge_index", 1), E = call.dim("by_target", 1);
  const Index unused_row = call.dim("target_offsets", 0) - 2;
  if (E < given || E - given > unused_row) reject("by_target", "does not suit the edges");
  const std::int32_t* sources = call.indices("edge_index", {2, given});
  const std::int32_t* targets = sources + given;
  const bool replaces_loops = E > given;
  const Listing out{call.indices("by_target", {3, E}), E};
  const auto row_of = [=](Index e) -> std::int32_t {
    if (e >= given) return e - given;
    return replaces_loops && sources[e] == targets[e] ? unused_row : targets[e];
  };
  counting_sort(
      Team(call), E, unused_row + 1, call.indices("target_offsets", {unused_row + 2}), row_of,
      [=](Index e, Index place) {
        out.set(place, e < given ? sources[e] : e - given, row_of(e), e);
      },
      [=](Index place) { out.expect(place); });
}

void group_by_source(const Call& call) {
  const Index E = call.dim("by_target", 1), N = call.integer("targets");
  const Index unused_row = call.dim("source_offsets", 0) - 2;
  if (unused_row < 0) reject("source_offsets", "are too few");
  const Listing in{call.indices("by_target", {3, E}), E}, out{call.indices("by_source", {3, E}), E};
  counting_sort(
      Team(call), E, unused_row + 1, call.indices("source_offsets", {unused_row + 2}),
      [=](Index e) { return in.row(1)[e] == N ? unused_row : in.row(0)[e]; },
      [=](Index e, Index place) { out.set(place, in.row(1)[e], e, in.row(2)[e]); },
      [=](Index place) { out.expect(place); });
}

}  // namespace vrk::VRK_ISA
