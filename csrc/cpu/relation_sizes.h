// The sizes of a call of conditional_relation, which its float32 kernel and its stages share.
#pragma once

#include "parallel.h"

namespace vrk::VRK_ISA {

struct RelationSizes {
  const Call& call;
  const Team team{call};
  const Index B = call.dim("x", 0), n = call.dim("x", 1), K = call.dim("x", 2),
              d = call.dim("x", 3);
  const Index conds = call.dim("cond", 0), C = call.dim("cond", 1);
  const Index tables = call.dim("subsets", 0), S = call.dim("subsets", 1);
  const Index t = call.dim("subsets", 2), rows = B * t * K;
  // Sample b uses condition (b / cond_repeat) % conds, and likewise for subsets.
  const Index cond_repeat = call.integer("cond_repeat"),
              table_repeat = call.integer("subsets_repeat");

  explicit RelationSizes(const Call& arguments) : call(arguments) {
    if (B && std::min({conds, tables, cond_repeat, table_repeat}) < 1)
      reject("cond or subsets", "does not cover the batch");
  }
};

}  // namespace vrk::VRK_ISA
