// Appends to the edges' features a row for each node's self-loop: the sum or the mean of the rows
// of its other incoming edges.
#include <vector>

#include "parallel.h"

namespace vrk::VRK_ISA {
namespace {

struct Loops {
  const Call& call;
  const Index E = call.dim("features", 0), F = call.dim("features", 1);
  const Index loops = call.integer("loops");
  const Index* sources = static_cast<Index*>(call.data("edge_index", Kind::int64, {2, E}));
  const Index* targets = sources + E;

  // body(edge, its target). An index out of range is for graph_attention to refuse.
  template <class Body>
  void for_incoming(Body body) const {
    for (Index e = 0; e < E; ++e)
      if (sources[e] != targets[e] && targets[e] >= 0 && targets[e] < loops) body(e, targets[e]);
  }

  // What each node's sum is multiplied by.
  std::vector<float> scales() const {
    std::vector<float> found(loops, 1.f);
    if (!call.integer("mean")) return found;
    std::vector<Index> degrees(loops);
    for_incoming([&](Index, Index node) { ++degrees[node]; });
    for (Index node = 0; node < loops; ++node) found[node] /= std::max<Index>(degrees[node], 1);
    return found;
  }
};

}  // namespace

void loop_features_forward(const Call& call) {
  const Loops graph{call};
  const Index E = graph.E, F = graph.F;
  const float* features = call.floats("features", {E, F});
  float* out = call.floats("out", {E + graph.loops, F});
  call.prefer_huge_pages({"out"});
  const std::vector<float> scales = graph.scales();
  std::copy_n(features, E * F, out);
  clear(out + E * F, graph.loops * F);
  graph.for_incoming([&](Index e, Index node) VRK_LAMBDA {
    add_scaled(out + (E + node) * F, features + e * F, scales[node], F);
  });
}

void loop_features_backward(const Call& call) {
  const Loops graph{call};
  const Index E = graph.E, F = graph.F;
  const float* grad = call.floats("grad_out", {E + graph.loops, F});
  float* out = call.floats("grad_features", {E, F});
  call.prefer_huge_pages({"grad_features"});
  const std::vector<float> scales = graph.scales();
  std::copy_n(grad, E * F, out);
  graph.for_incoming([&](Index e, Index node) VRK_LAMBDA {
    add_scaled(out + e * F, grad + (E + node) * F, scales[node], F);
  });
}

}  // namespace vrk::VRK_ISA
