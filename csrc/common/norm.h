#pragma once

#include "shared.h"

namespace vrk {

// How a step turns edge scores into mass, in the order of `NORMS` in Python.
enum Norm { kSoftmax, kSigmoid, kNoisyOr };

// Noisy-or's product without one of its factors, which may be zero.
VRK_SHARED float product_of_others(float factor, float nonzero_product, float zeros) {
  if (factor == 0) return zeros == 1 ? nonzero_product : 0;
  return zeros == 0 ? nonzero_product / factor : 0;
}

}  // namespace vrk
