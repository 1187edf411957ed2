// A dense layer on [x; x * c_1; ...; x * c_C], where runs of rows share their conditions c.
#pragma once

#include "gemm.h"

namespace vrk::VRK_ISA {

struct Modulated {
  Index rows, d, e;  // of x[rows, d] and out[rows, e]
  Matrix weight;     // [e, (1 + C) d]
  Index C, conds;    // of cond[conds, C, d]
  const float* cond;
  Index run;  // row i has condition (i / run) % conds

  // No size may be zero, and no run shorter than this, which would not repay folding the weights.
  static constexpr Index kShortestRun = 6;

  void forward(const Team& team, const float* x, float* out) const;

  // Sets grad_x, or adds to it.
  void backward_to_rows(const Team& team, const float* grad_out, float* grad_x,
                        bool accumulate) const;

  // Adds to grad_cond, and sets grad_weight, which is laid out as `weight` or absent.
  void backward_to_layer(const Team& team, const float* x, const float* grad_out,
                         float* grad_weight, float* grad_cond) const;
};

}  // namespace vrk::VRK_ISA
