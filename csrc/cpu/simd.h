// Vectors and their elementary functions. Each kernel file is compiled once for each instruction
// set, with VRK_ISA as its namespace and VRK_LANES as its vector width.
#pragma once

#include <algorithm>
#include <cstring>
#include <limits>

#include "call.h"

#ifdef __SSE2__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define VRK_INLINE inline __attribute__((always_inline))
#define VRK_LAMBDA __attribute__((always_inline))
#define VRK_UNROLL _Pragma("GCC unroll 16")
#ifdef __clang__
#define VRK_SHUFFLE(Integers, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define VRK_SHUFFLE(Integers, a, b, ...) __builtin_shuffle(a, b, Integers{__VA_ARGS__})
#endif
#define VRK_SHUFFLE4(a, b, ...) VRK_SHUFFLE(IntQuad, a, b, __VA_ARGS__)

namespace vrk::VRK_ISA {

constexpr int kLanes = VRK_LANES;
// Vector registers, which bound a product's tile.
#ifdef __aarch64__
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = kLanes == 16 ? 32 : 16;
#endif
constexpr float kInfinity = std::numeric_limits<float>::infinity();

typedef float Vec __attribute__((vector_size(kLanes * 4)));
typedef std::uint32_t Bits __attribute__((vector_size(kLanes * 4)));
typedef float Quad __attribute__((vector_size(16)));
typedef std::int32_t IntQuad __attribute__((vector_size(16)));

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// Subtracting zero keeps the sign of a zero, so the compiler makes this a plain broadcast.
VRK_INLINE Vec splat(float x) { return x - Vec{}; }

VRK_INLINE Vec lane_numbers() {
  Vec lane{};
  for (int i = 0; i < kLanes; ++i) lane[i] = i;
  return lane;
}

// Typed rather than memcpy, so that the compiler knows that a store changes only floats.
template <class T = Vec>
VRK_INLINE T load(const float* p) {
  struct __attribute__((packed, aligned(4))) Unaligned {
    T value;
  };
  return reinterpret_cast<const Unaligned*>(p)->value;
}

template <class T>
VRK_INLINE void store(float* p, T v) {
  struct __attribute__((packed, aligned(4))) Unaligned {
    T value;
  };
  reinterpret_cast<Unaligned*>(p)->value = v;
}

// How a loop body reads and writes: whole vectors, or only the first lanes at the end of a row.
struct AllLanes {
  static constexpr int count = kLanes;
  VRK_INLINE Vec load(const float* p) const { return VRK_ISA::load(p); }
  VRK_INLINE Vec load_or(const float* p, float) const { return load(p); }
  VRK_INLINE void store(float* p, Vec v) const { VRK_ISA::store(p, v); }
  VRK_INLINE void add(float* p, Vec v) const { store(p, load(p) + v); }
};

// The first `count` lanes; the others load as zero.
struct FirstLanes {
  int count;
#if defined(__AVX512F__)
  VRK_INLINE __mmask16 mask() const { return static_cast<__mmask16>((1u << count) - 1); }
  VRK_INLINE Vec load(const float* p) const { return _mm512_maskz_loadu_ps(mask(), p); }
  VRK_INLINE void store(float* p, Vec v) const { _mm512_mask_storeu_ps(p, mask(), v); }
#else
  VRK_INLINE Vec load(const float* p) const {
#if defined(__AVX2__) && VRK_LANES == 8
    const __m256i lane = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return _mm256_maskload_ps(p, _mm256_cmpgt_epi32(_mm256_set1_epi32(count), lane));
#else
    Vec v{};
    for (int i = 0; i < count; ++i) v[i] = p[i];
    return v;
#endif
  }
  VRK_INLINE void store(float* p, Vec v) const {
    for (int i = 0; i < kLanes; ++i)
      if (i < count) p[i] = v[i];
  }
#endif
  // With `padding` in the other lanes.
  VRK_INLINE Vec load_or(const float* p, float padding) const {
    return lane_numbers() < static_cast<float>(count) ? load(p) : splat(padding);
  }
  VRK_INLINE void add(float* p, Vec v) const { store(p, load(p) + v); }
};

// Calls body(offset, lanes) over [0, n), a vector at a time.
template <class Body>
VRK_INLINE void for_lanes(Index n, Body body) {
  Index i = 0;
  for (; i + kLanes <= n; i += kLanes) body(i, AllLanes{});
  if (i < n) body(i, FirstLanes{static_cast<int>(n - i)});
}

VRK_INLINE void clear(float* p, Index n) { std::fill_n(p, n, 0.f); }

// y += scale * x
VRK_INLINE void add_scaled(float* y, const float* x, float scale, Index n) {
  for_lanes(n,
            [=](Index i, auto lanes) VRK_LAMBDA { lanes.add(y + i, scale * lanes.load(x + i)); });
}

// out[n] = the sum of rows[count, n]. Long sums go in groups, which keeps their rounding small.
inline void sum_columns(const float* rows, Index count, Index n, float* out) {
  constexpr Index kGroup = 64;
  clear(out, n);
  for (Index first = 0; first < count; first += kGroup)
    for_lanes(n, [=](Index j, auto lanes) VRK_LAMBDA {
      Vec total{};
      for (Index i = first; i < std::min(count, first + kGroup); ++i)
        total += lanes.load(rows + i * n + j);
      lanes.add(out + j, total);
    });
}

// Adds up the groups of four lanes.
VRK_INLINE Quad fold(Vec v) {
#if VRK_LANES == 8 && defined(__AVX2__)
  return _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
#elif defined(__AVX512F__)
  const __m256 half = _mm512_castps512_ps256(v) + _mm512_extractf32x8_ps(v, 1);
  return _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
#else
  Quad parts[kLanes / 4];
  std::memcpy(parts, &v, sizeof v);
  for (int i = 1; i < kLanes / 4; ++i) parts[0] += parts[i];
  return parts[0];
#endif
}

VRK_INLINE void transpose(Quad& a, Quad& b, Quad& c, Quad& d) {
  const Quad ab_low = VRK_SHUFFLE4(a, b, 0, 4, 1, 5), ab_high = VRK_SHUFFLE4(a, b, 2, 6, 3, 7);
  const Quad cd_low = VRK_SHUFFLE4(c, d, 0, 4, 1, 5), cd_high = VRK_SHUFFLE4(c, d, 2, 6, 3, 7);
  a = VRK_SHUFFLE4(ab_low, cd_low, 0, 1, 4, 5);
  b = VRK_SHUFFLE4(ab_low, cd_low, 2, 3, 6, 7);
  c = VRK_SHUFFLE4(ab_high, cd_high, 0, 1, 4, 5);
  d = VRK_SHUFFLE4(ab_high, cd_high, 2, 3, 6, 7);
}

VRK_INLINE float sum(Vec v) {
#ifdef __aarch64__
  return vaddvq_f32(v);
#else
  const Quad q = fold(v);
  return (q[0] + q[2]) + (q[1] + q[3]);
#endif
}

// The sums of four vectors, for little more than the price of one.
VRK_INLINE Quad sums(const Vec (&v)[4]) {
#ifdef __aarch64__
  return vpaddq_f32(vpaddq_f32(v[0], v[1]), vpaddq_f32(v[2], v[3]));
#elif VRK_LANES == 8 && defined(__AVX2__)
  const Vec ab = _mm256_unpacklo_ps(v[0], v[1]) + _mm256_unpackhi_ps(v[0], v[1]);
  const Vec cd = _mm256_unpacklo_ps(v[2], v[3]) + _mm256_unpackhi_ps(v[2], v[3]);
  return fold(_mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xEE));
#else
  Quad a = fold(v[0]), b = fold(v[1]), c = fold(v[2]), d = fold(v[3]);
  transpose(a, b, c, d);
  return (a + b) + (c + d);
#endif
}

VRK_INLINE float dot(const float* x, const float* y, Index n) {
  Vec total{};
  for_lanes(
      n, [&](Index i, auto lanes) VRK_LAMBDA { total += lanes.load(x + i) * lanes.load(y + i); });
  return sum(total);
}

// These keep a NaN in `x`, and ignore one in `bound`.
#if defined(__AVX512F__)
VRK_INLINE Vec at_least(Vec x, Vec bound) { return _mm512_max_ps(bound, x); }
VRK_INLINE Vec at_most(Vec x, Vec bound) { return _mm512_min_ps(bound, x); }
#elif defined(__AVX2__) && VRK_LANES == 8
VRK_INLINE Vec at_least(Vec x, Vec bound) { return _mm256_max_ps(bound, x); }
VRK_INLINE Vec at_most(Vec x, Vec bound) { return _mm256_min_ps(bound, x); }
#else
VRK_INLINE Vec at_least(Vec x, Vec bound) { return bound > x ? bound : x; }
VRK_INLINE Vec at_most(Vec x, Vec bound) { return bound < x ? bound : x; }
#endif

// The nearest bfloat16, with ties to even, in the low half of each lane. Not for a NaN.
VRK_INLINE Bits round_to_bfloat16(Vec x) {
  return ((Bits)x + 0x7FFFu + ((Bits)x >> 16 & 1u)) >> 16;
}

VRK_INLINE Vec magnitude(Vec x) { return (Vec)((Bits)x & 0x7FFFFFFFu); }

VRK_INLINE float largest(Vec v) {
  float top = v[0];
  for (int i = 1; i < kLanes; ++i) top = std::max(top, v[i]);
  return top;
}

// For finite, non-zero x.
VRK_INLINE Vec reciprocal(Vec x) {
#ifdef __AVX512F__
  const Vec estimate = _mm512_rcp14_ps(x);
  return estimate + estimate * (1.f - x * estimate);
#else
  return 1.f / x;
#endif
}

// e^x = power * (1 + rest), with `power` a power of two.
struct Exponential {
  Vec power, rest;
  VRK_INLINE Vec value() const { return power * rest + power; }
  VRK_INLINE Vec minus_one() const { return power * rest + (power - 1.f); }
};

// Splits x = n ln 2 + r with |r| <= ln 2 / 2, and takes the Taylor series of e^r - 1. ln 2 comes in
// two parts, the first short enough for its product with n to be exact.
// For x in [-88, 88]; from about -87.7 down, `power` is exactly zero.
VRK_INLINE Exponential exponential(Vec x) {
  constexpr float kRounder = 12582912.f + 127.f;  // leaves the biased exponent in the low bits
  const Vec shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const Vec r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
  Vec series = r * (1.f / 5040) + 1.f / 720;
  series = series * r + 1.f / 120;
  series = series * r + 1.f / 24;
  series = series * r + 1.f / 6;
  series = series * r + 0.5f;
  return {(Vec)((Bits)shifted << 23), series * (r * r) + r};
}

VRK_INLINE Vec clamp(Vec x, float low, float high) {
  return at_most(at_least(x, splat(low)), splat(high));
}

VRK_INLINE Vec exp(Vec x) { return exponential(clamp(x, -88.f, 88.f)).value(); }

VRK_INLINE Vec sigmoid(Vec x) { return 1.f / (1.f + exp(-x)); }

VRK_INLINE Vec tanh(Vec x) {
  const Vec grown = exponential(clamp(x + x, -40.f, 40.f)).minus_one();
  return grown / (grown + 2.f);
}

VRK_INLINE Vec elu(Vec x) {
  return x > 0.f ? x : exponential(at_least(x, splat(-88.f))).minus_one();
}

VRK_INLINE Vec elu_slope_from_output(Vec y) { return at_most(y, Vec{}) + 1.f; }

// In place, on a row padded with -inf to whole vectors. A row of -inf gives zeros.
VRK_INLINE void softmax(float* row, Index padded) {
  Vec top = splat(std::numeric_limits<float>::lowest()), total{};
  for (Index j = 0; j < padded; j += kLanes) top = at_least(top, load(row + j));
  const float shift = largest(top);
  for (Index j = 0; j < padded; j += kLanes) {
    const Vec e = exp(load(row + j) - shift);
    store(row + j, e);
    total += e;
  }
  const float mass = sum(total), scale = mass == 0 ? 0 : 1 / mass;
  for (Index j = 0; j < padded; j += kLanes) store(row + j, load(row + j) * scale);
}

}  // namespace vrk::VRK_ISA
