#pragma once

namespace vrk {

// How a step turns edge scores into mass, in the order of `NORMS` in Python.
enum Norm { kSoftmax, kSigmoid, kNoisyOr };

}  // namespace vrk
