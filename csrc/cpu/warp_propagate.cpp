// The CUDA `propagate` with a loop for a warp, so that tests reach its logic without a GPU.
#include "common/warp_propagate.h"

namespace vrk::VRK_ISA {
namespace {

// Odd nodes first, and downwards: a phase that depended on the lanes' order would show.
struct Lanes {
  Index nodes;

  template <class Phase>
  void operator()(Phase phase) const {
    for (Index parity : {1, 0})
      for (Index i = nodes - 1; i >= 0; --i)
        if (i % 2 == parity) phase(i);
  }
};

void walk(const Call& call, bool backward) {
  if (call.kind("logits") != Kind::float32) reject("logits", "must be float32");
  for_each_warp_launch<float>(call, backward, [=](const WarpWalk<float>& w) {
    for (Index b = 0; b < w.B; ++b)
      backward ? warp_walk_backward(w, b, Lanes{w.N}) : warp_walk_forward(w, b, Lanes{w.N});
  });
}

}  // namespace

void warp_propagate_forward(const Call& call) { walk(call, false); }
void warp_propagate_backward(const Call& call) { walk(call, true); }

}  // namespace vrk::VRK_ISA
