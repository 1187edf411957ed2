// The types in which a register's bits can be read. Bits above a type's size are never read.
#pragma once

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "warp.h"

// 16 bits, rounded to the nearest even. Not every compiler has such a type.
template <int MANTISSA_BITS>
struct SmallFloat {
  static constexpr int BIAS = (1 << (14 - MANTISSA_BITS)) - 1;
  static constexpr uint16_t SIGN = 0x8000;
  static constexpr uint16_t INFINITE = (2 * BIAS + 1) << MANTISSA_BITS;
  static constexpr uint16_t NOT_A_NUMBER = 0x7fff;

  uint16_t bits = NOT_A_NUMBER;

  explicit SmallFloat(double value) {
    if (std::isnan(value)) return;
    const int exponent = std::clamp(std::ilogb(value), 1 - BIAS, BIAS);
    // A normal number's leading one, and any carry from rounding, add to the exponent's field.
    const double mantissa = std::nearbyint(std::ldexp(std::abs(value), MANTISSA_BITS - exponent));
    const double magnitude = ((exponent + BIAS - 1) << MANTISSA_BITS) + mantissa;
    bits = uint16_t(std::min<double>(magnitude, INFINITE)) | (std::signbit(value) ? SIGN : 0);
  }

  operator float() const {
    constexpr float BIAS_CORRECTION = std::bit_cast<float>(uint32_t(254 - BIAS) << 23);
    const uint32_t magnitude = bits & ~SIGN;
    if (magnitude > INFINITE) return NAN;
    const float widened = std::bit_cast<float>(magnitude << (23 - MANTISSA_BITS));
    const float value = magnitude == INFINITE ? INFINITY : widened * BIAS_CORRECTION;
    return bits & SIGN ? -value : value;
  }
};

using Half = SmallFloat<10>;
using BFloat = SmallFloat<7>;

inline float flush_to_zero(float value) {
  return std::abs(value) < 0x1p-126f ? std::copysign(0.0f, value) : value;
}

// The float of instructions with `.ftz`, which read and write subnormal numbers as zero.
struct FlushedFloat {
  float value;

  explicit FlushedFloat(float exact) : value(flush_to_zero(exact)) {}
  operator float() const { return flush_to_zero(value); }
};

template <class Float>
using WordOf = std::conditional_t<sizeof(Float) == 2, uint16_t, uint32_t>;

template <class T>
T from_bits(Bits bits) {
  if constexpr (std::is_same_v<T, bool>) {
    return bits & 1;
  } else if constexpr (std::is_integral_v<T>) {
    return T(bits);
  } else {
    return std::bit_cast<T>(WordOf<T>(bits));
  }
}

template <class T>
Bits to_bits(T value) {
  if constexpr (std::is_integral_v<T>) {
    return Bits(value);
  } else {
    return std::bit_cast<WordOf<T>>(value);
  }
}

inline Bits low_bits(int count) { return count < 64 ? (Bits(1) << count) - 1 : ~Bits(0); }
