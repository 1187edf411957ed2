// Dropout that any pass can draw again from a seed, with the bits of `ops/dropout.py`.
#pragma once

#include "parallel.h"
#include "philox_lanes.h"

namespace vrk::VRK_ISA {

// Element (layer, row, column) is kept if its 16 random bits reach the threshold.
class Dropout {
 public:
  Dropout(const Call& call, Index d)
      : threshold_(static_cast<int>(call.integer("dropout_threshold"))),
        scale_(static_cast<float>(call.real("dropout_scale"))),
        seed_(threshold_ ? *call.seed() : 0),
        padded_(round_up(d, 8 * kCounters)),
        bits_(padded_),
        factors_(padded_) {
    std::fill_n(+factors_, padded_, scale_);
  }

  int threshold() const { return threshold_; }
  float scale() const { return scale_; }

  // The 16 bits of each element of one row, or null if nothing is dropped.
  const std::uint16_t* random_bits(Index layer, Index row) const {
    if (!threshold_) return nullptr;
    philox_run(seed_, padded_ / 8, layer, row, row >> 32, bits_);
    return bits_;
  }

  // What to multiply one row by.
  const float* factors(Index layer, Index row) const {
    if (!threshold_) return factors_;
    const std::uint16_t* __restrict bits = random_bits(layer, row);
    float* __restrict factors = factors_;
    const int threshold = threshold_;
    const float scale = scale_;
    for (Index j = 0; j < padded_; ++j) factors[j] = bits[j] >= threshold ? scale : 0.f;
    return factors;
  }

 private:
  int threshold_;
  float scale_;
  std::uint64_t seed_;
  Index padded_;
  Scratch<std::uint16_t> bits_;
  Scratch<> factors_;
};

}  // namespace vrk::VRK_ISA
