// The CPU kernels, each of which exists once for each instruction set.
#pragma once

#include "call.h"

// Those that run between PyTorch's bfloat16 products.
#define VRK_STAGES(X, isa)           \
  X(isa, relation_pack)              \
  X(isa, relation_unpack)            \
  X(isa, relation_pool)              \
  X(isa, relation_activate)          \
  X(isa, relation_activate_backward) \
  X(isa, relation_spread)            \
  X(isa, gcn_begin)                  \
  X(isa, gcn_expand)                 \
  X(isa, gcn_summarize)              \
  X(isa, gcn_end)                    \
  X(isa, gcn_end_backward)           \
  X(isa, gcn_expand_backward)        \
  X(isa, gcn_summarize_backward)     \
  X(isa, gcn_begin_backward)

#define VRK_KERNELS(X, isa)       \
  VRK_STAGES(X, isa)              \
  X(isa, multiply_adds)           \
  X(isa, sample_subsets)          \
  X(isa, subset_pool_forward)     \
  X(isa, subset_pool_backward)    \
  X(isa, relation_forward)        \
  X(isa, relation_backward)       \
  X(isa, dense_forward)           \
  X(isa, dense_backward)          \
  X(isa, bag_linear_forward)      \
  X(isa, bag_linear_backward)     \
  X(isa, loop_features_forward)   \
  X(isa, loop_features_backward)  \
  X(isa, modulated_forward)       \
  X(isa, modulated_backward)      \
  X(isa, gcn_forward)             \
  X(isa, gcn_backward)            \
  X(isa, pair_scores_forward)     \
  X(isa, pair_scores_backward)    \
  X(isa, attention_step_forward)  \
  X(isa, attention_step_backward) \
  X(isa, attend_forward)          \
  X(isa, attend_backward)         \
  X(isa, propagate_forward)       \
  X(isa, propagate_backward)      \
  X(isa, warp_propagate_forward)  \
  X(isa, warp_propagate_backward) \
  X(isa, word_walk_forward)       \
  X(isa, word_walk_backward)      \
  X(isa, sparse_forward)          \
  X(isa, sparse_backward)         \
  X(isa, order_edges)             \
  X(isa, typed_edges_forward)     \
  X(isa, typed_edges_ties)        \
  X(isa, typed_edges_backward)    \
  X(isa, group_by_target)         \
  X(isa, group_by_source)         \
  X(isa, graph_attention_forward) \
  X(isa, graph_attention_backward)

#define VRK_DECLARE(isa, name) \
  namespace vrk::isa {         \
  void name(const Call&);      \
  }
