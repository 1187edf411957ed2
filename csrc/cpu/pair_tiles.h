// The inner loops of the pairwise scores  s[i, j] = w . act(a[i] + b[j] + extra[i, j]).
// They read rows that are padded with zeros to a multiple of kPairWidth.
#pragma once

#include "simd.h"

namespace vrk::VRK_ISA {

constexpr Index kPairWidth = 2 * kLanes;

// Each form scores two vectors of hidden units at a time:
//   score(a, b, w, total)   adds their weighted values to `total`;
//   derive(a, b, g, ...)    gives g * value and g * slope.

// tanh(a + b) = 1 - 2r with r = 1 / (1 + e^2a e^2b), on rows that already hold the exponentials.
// The value is r and the slope r (1 - r); the caller applies the constants. Two fractions share
// one division, so e^(4(a + b)) must be finite.
struct FactoredTanh {
  static constexpr float kLargestSum = 21.f;
  // Below this, 1 - 2r cancels too many digits.
  static constexpr float kSmallestSum = 0.25f;

  static VRK_INLINE Vec join(Vec a, Vec b) { return a * b + 1.f; }
  static VRK_INLINE void score(const Vec (&x)[2], const Vec (&w)[2], Vec& total) {
    const Vec above = w[0] * x[1] + w[1] * x[0], below = x[0] * x[1];
#ifdef __AVX512F__
    total += above * reciprocal(below);
#else
    total += above / below;
#endif
  }
  static VRK_INLINE void derive(const Vec (&x)[2], Vec g, Vec (&value)[2], Vec (&slope)[2]) {
    const Vec shared = reciprocal(x[0] * x[1]);
    VRK_UNROLL for (int v = 0; v < 2; ++v) {
      const Vec r = shared * x[1 - v];
      value[v] = g * r;
      slope[v] = value[v] - value[v] * r;
    }
  }
};

struct Tanh {
  static VRK_INLINE Vec join(Vec a, Vec b) { return a + b; }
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
  static VRK_INLINE Vec join(Vec a, Vec b) { return a + b; }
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

  static VRK_INLINE Vec join(Vec a, Vec b) { return a + b; }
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

// One source row against the rows of `b` that `columns` names, h wide. `extra` has a row for each
// of those pairs, and `out` has room for a multiple of four.
template <bool Extra, class Form, class Columns>
void score_row(Form form, const float* a, const float* b, const float* extra, const float* w,
               Columns columns, Index h, float* out) {
  for (Index j = 0; j < columns.count; j += 4) {
    Index pair[4], target[4];
    VRK_UNROLL for (int c = 0; c < 4; ++c) {
      const Index column = std::min(j + c, columns.count - 1);
      pair[c] = column * h;
      target[c] = columns[column] * h;
    }
    Vec total[4] = {};
    for (Index u = 0; u < h; u += kPairWidth) {
      const Vec source[2] = {load(a + u), load(a + u + kLanes)};
      const Vec weight[2] = {load(w + u), load(w + u + kLanes)};
      VRK_UNROLL for (int c = 0; c < 4; ++c) {
        Vec x[2];
        VRK_UNROLL for (int v = 0; v < 2; ++v) {
          x[v] = Form::join(source[v], load(b + target[c] + u + v * kLanes));
          if constexpr (Extra) x[v] += load(extra + pair[c] + u + v * kLanes);
        }
        form.score(x, weight, total[c]);
      }
    }
    store(out + j, sums(total));
  }
}

// One source row's gradients for kPairWidth hidden units, before the factor w. Sets `grad_a`,
// adds to `grad_b` and `grad_w`, and overwrites `extra` with its own gradient.
template <bool Extra, class Form, class Columns>
VRK_INLINE void derive_row(Form form, const float* a, const float* b, float* extra,
                           const float* grad, Columns columns, Index stride, float* grad_a,
                           float* grad_b, float* grad_w) {
  const Vec source[2] = {load(a), load(a + kLanes)};
  Vec values[2] = {}, slopes[2] = {};
  for (Index j = 0; j < columns.count; ++j) {
    const Index pair = j * stride, target = columns[j] * stride;
    Vec x[2], value[2], slope[2];
    VRK_UNROLL for (int v = 0; v < 2; ++v) {
      x[v] = Form::join(source[v], load(b + target + v * kLanes));
      if constexpr (Extra) x[v] += load(extra + pair + v * kLanes);
    }
    form.derive(x, splat(grad[j]), value, slope);
    VRK_UNROLL for (int v = 0; v < 2; ++v) {
      values[v] += value[v];
      slopes[v] += slope[v];
      AllLanes{}.add(grad_b + target + v * kLanes, slope[v]);
      if constexpr (Extra) store(extra + pair + v * kLanes, slope[v]);
    }
  }
  VRK_UNROLL for (int v = 0; v < 2; ++v) {
    store(grad_a + v * kLanes, slopes[v]);
    AllLanes{}.add(grad_w + v * kLanes, values[v]);
  }
}

}  // namespace vrk::VRK_ISA
