// The activations of the pairwise scores  s[i, j] = w . act(a[i] + b[j] + extra[i, j]).
//
// Each form takes two vectors of hidden units at a time:
//   score(x, w, total)      adds the weighted values to `total`;
//   derive(x, g, ...)       gives g * value and g * slope.
#pragma once

#include "simd.h"

namespace vrk::VRK_ISA {

constexpr Index kPairWidth = 2 * kLanes;

// tanh(a + b) = 1 - 2r with r = 1 / (1 + e^2a e^2b), on rows that already hold the exponentials.
// The value is r and the slope r (1 - r); the caller applies the constants.
struct FactoredTanh {
  // Bounds on the largest |a| plus the largest |b|. Two fractions share one division, so
  // e^(4(a + b)) must be finite. Below the other bound, 1 - 2r cancels too many digits.
  static constexpr float kLargestSum = 21.f, kSmallestSum = 0.25f;
  // Up to this |a| and |b|, four fractions can share a division.
  static constexpr float kLargestForFour = 8.5f;

  // e^(2 sign x), for |x| below 43. The polynomial is 2^f's for |f| <= 1/2, and errs by 1e-7.
  static VRK_INLINE Vec factor(Vec x, float sign) {
    constexpr float kRounder = 12582912.f + 127.f;  // leaves the biased exponent in the low bits
    const float to_power = sign * 2.88539008f;
    const Vec shifted = x * to_power + kRounder, f = x * to_power + (kRounder - shifted);
    Vec series = f * 0.00132647273f + 0.00967151277f;
    series = series * f + 0.0555073374f;
    series = series * f + 0.240222421f;
    series = series * f + 0.693146978f;
    return (series * f + 1.f) * (Vec)((Bits)shifted << 23);
  }

  // Two vectors' 1 / r, and the reciprocal of their product.
  struct Prepared {
    Vec x[2], shared;
  };
  static VRK_INLINE Prepared prepare(const Vec (&a)[2], const float* b) {
    const Vec x[2] = {a[0] * load(b) + 1.f, a[1] * load(b + kLanes) + 1.f};
    return {{x[0], x[1]}, reciprocal(x[0] * x[1])};
  }
  static VRK_INLINE void derive(const Prepared& pair, Vec g, Vec (&value)[2], Vec (&slope)[2]) {
    VRK_UNROLL for (int v = 0; v < 2; ++v) {
      const Vec r = pair.shared * pair.x[1 - v];
      value[v] = g * r;
      slope[v] = value[v] - value[v] * r;
    }
  }
};

// Forward writes the factored tanh's w r as  w e^-2a / (e^-2a + e^2b). That leaves the multipliers
// only the sums of such fractions.
struct Fraction {
  Vec above, below;

  VRK_INLINE Fraction operator+(const Fraction& other) const {
    return {above * other.below + other.above * below, below * other.below};
  }
  VRK_INLINE Vec value() const {
#ifdef __AVX512F__
    return above * reciprocal(below);
#else
    return above / below;
#endif
  }
};

struct Tanh {
  static VRK_INLINE void score(const Vec (&x)[2], const Vec (&w)[2], Vec& total) {
    total += w[0] * tanh(x[0]) + w[1] * tanh(x[1]);
  }
  static VRK_INLINE void derive(const Vec (&x)[2], Vec g, Vec (&value)[2], Vec (&slope)[2]) {
    VRK_UNROLL for (int v = 0; v < 2; ++v) {
      const Vec y = tanh(x[v]);
      value[v] = g * y;
      slope[v] = g * (1.f - y * y);
    }
  }
};

struct Relu {
  static VRK_INLINE void score(const Vec (&x)[2], const Vec (&w)[2], Vec& total) {
    total += w[0] * at_least(x[0], Vec{});
    total += w[1] * at_least(x[1], Vec{});
  }
  static VRK_INLINE void derive(const Vec (&x)[2], Vec g, Vec (&value)[2], Vec (&slope)[2]) {
    VRK_UNROLL for (int v = 0; v < 2; ++v) {
      value[v] = g * at_least(x[v], Vec{});
      slope[v] = x[v] > 0.f ? g : Vec{};
    }
  }
};

VRK_INLINE Vec leaky_relu(Vec x, float slope) { return x > 0.f ? x : x * slope; }

// The gradient of x, from the gradient g of its activation.
VRK_INLINE Vec through_leaky_relu(Vec g, Vec x, float slope) { return x > 0.f ? g : g * slope; }

struct LeakyRelu {
  float negative_slope;

  VRK_INLINE void score(const Vec (&x)[2], const Vec (&w)[2], Vec& total) const {
    VRK_UNROLL for (int v = 0; v < 2; ++v) total += w[v] * leaky_relu(x[v], negative_slope);
  }
  VRK_INLINE void derive(const Vec (&x)[2], Vec g, Vec (&value)[2], Vec (&slope)[2]) const {
    VRK_UNROLL for (int v = 0; v < 2; ++v) {
      slope[v] = through_leaky_relu(g, x[v], negative_slope);
      value[v] = slope[v] * x[v];
    }
  }
};

}  // namespace vrk::VRK_ISA
