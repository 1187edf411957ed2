// Dropout that any pass can draw again from a seed, with the bits of `ops/dropout.py`.
#pragma once

#include "common/philox.h"
#include "parallel.h"

namespace vrk::VRK_ISA {

// Element (layer, row, column) is kept if its 16 random bits reach the threshold.
class Dropout {
 public:
  Dropout(const Call& call, Index d)
      : threshold_(static_cast<int>(call.integer("dropout_threshold"))),
        scale_(static_cast<float>(call.real("dropout_scale"))),
        seed_(threshold_ ? *call.seed() : 0),
        padded_(round_up(d, 8 * kLanes)),
        words_(padded_ / 2),
        factors_(padded_) {
    std::fill_n(+factors_, padded_, scale_);
  }

  int threshold() const { return threshold_; }
  float scale() const { return scale_; }

  // The 16 bits of each element of one row, or null if nothing is dropped.
  const std::uint16_t* random_bits(Index layer, Index row) const {
    if (!threshold_) return nullptr;
    std::uint32_t* __restrict words = words_;
    const std::uint64_t seed = seed_;
    const auto counters = static_cast<std::uint32_t>(padded_ / 8);
    for (std::uint32_t i = 0; i < counters; ++i, words += 4) {
      const Words w =
          philox(seed, {i, std::uint32_t(layer), std::uint32_t(row), std::uint32_t(row >> 32)});
      words[0] = w.a, words[1] = w.b, words[2] = w.c, words[3] = w.d;
    }
    return reinterpret_cast<const std::uint16_t*>(+words_);
  }

  // What to multiply one row by.
  const float* factors(Index layer, Index row) const {
    if (!threshold_) return factors_;
    typedef std::uint16_t __attribute__((may_alias)) Half;
    const Half* __restrict bits = random_bits(layer, row);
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
  Scratch<std::uint32_t> words_;
  Scratch<> factors_;
};

}  // namespace vrk::VRK_ISA
