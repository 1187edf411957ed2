// Rows of bfloat16, for the stages that run between PyTorch's products.
//
// A 32-bit lane holds two neighbouring elements, which a shift and a mask turn into floats. So a
// block of a row becomes a vector of its even elements and one of its odd ones, with no shuffle.
// Scratch rows of floats keep that order, and are padded with zeros to whole blocks.
#pragma once

#include "parallel.h"

namespace vrk::VRK_ISA {

using Bfloat16 = std::uint16_t;
constexpr Index kBlock = 2 * kLanes;

inline Bfloat16* bfloats(const Call& call, std::string_view name, Call::Shape shape,
                         bool optional = false) {
  return static_cast<Bfloat16*>(call.data(name, Kind::bfloat16, shape, optional));
}

struct Block {
  Vec even, odd;

  template <class Function>
  VRK_INLINE Block map(Function function) const {
    return {function(even), function(odd)};
  }
  VRK_INLINE Block operator+(Block other) const { return {even + other.even, odd + other.odd}; }
  VRK_INLINE Block operator-(Block other) const { return {even - other.even, odd - other.odd}; }
  VRK_INLINE Block operator*(Block other) const { return {even * other.even, odd * other.odd}; }
  VRK_INLINE Block operator*(float scale) const { return {even * scale, odd * scale}; }
};

// Reads and writes one block of any row: a whole one, or the `count` elements that end the row.
template <bool Whole>
struct Place {
  Index at, count;

  VRK_INLINE Bits bits(const std::uint16_t* row) const {
#ifdef __AVX512F__
    if constexpr (!Whole) return (Bits)_mm512_maskz_loadu_epi16((1u << count) - 1, row + at);
#endif
    Bits pairs{};
    std::memcpy(&pairs, row + at, Whole ? sizeof pairs : 2 * count);
    return pairs;
  }
  VRK_INLINE Block read(const Bfloat16* row) const {
    const Bits pairs = bits(row);
    return {(Vec)(pairs << 16), (Vec)(pairs & 0xFFFF0000u)};
  }
  VRK_INLINE Block read(const float* row) const {
    return {load(row + at), load(row + at + kLanes)};
  }

  // A NaN survives the rounding: it came from bfloat16 or from arithmetic, so its low half is zero.
  VRK_INLINE void write(Bfloat16* row, Block block) const {
    const Bits pairs = round_to_bfloat16(block.even) | round_to_bfloat16(block.odd) << 16;
#ifdef __AVX512F__
    if constexpr (!Whole)
      return _mm512_mask_storeu_epi16(row + at, (1u << count) - 1, (__m512i)pairs);
#endif
    std::memcpy(row + at, &pairs, Whole ? sizeof pairs : 2 * count);
  }
  VRK_INLINE void write(float* row, Block block) const {
    store(row + at, block.even);
    store(row + at + kLanes, block.odd);
  }
  VRK_INLINE void add(float* row, Block block) const { write(row, read(row) + block); }
};

// Calls body(place) for each block of a row of n elements.
template <class Body>
VRK_INLINE void for_blocks(Index n, Body body) {
  Index at = 0;
  for (; at + kBlock <= n; at += kBlock) body(Place<true>{at, kBlock});
  if (at < n) body(Place<false>{at, n - at});
}

// Starts to load memory that is needed soon. The chip's own prefetcher stops at each page's end.
VRK_INLINE void fetch(const void* start, Index bytes) {
  for (Index at = 0; at < bytes; at += 64)
    __builtin_prefetch(static_cast<const char*>(start) + at, 0, 2);
}

// From bfloat16 to a scratch row, or back.
template <class From, class To>
VRK_INLINE void convert_row(const From* from, To* to, Index n) {
  for_blocks(n, [=](auto place) VRK_LAMBDA { place.write(to, place.read(from)); });
}

VRK_INLINE void clear(Bfloat16* p, Index n) { std::fill_n(p, n, Bfloat16{0}); }

// `exponential` with a shorter series. Its error is a thirtieth of bfloat16's rounding.
VRK_INLINE Exponential short_exponential(Vec x) {
  constexpr float kRounder = 12582912.f + 127.f;
  const Vec shifted = x * 1.44269504f + kRounder, r = x - (shifted - kRounder) * 0.693147181f;
  return {(Vec)((Bits)shifted << 23), ((r * (1.f / 24) + 1.f / 6) * r + 0.5f) * (r * r) + r};
}

struct Elu {
  Block value, slope;

  VRK_INLINE explicit Elu(Block x) {
    const Exponential even = short_exponential(clamp(x.even, -88.f, 0.f));
    const Exponential odd = short_exponential(clamp(x.odd, -88.f, 0.f));
    // Above zero e^0 - 1 is zero, and below it e^x - 1 exceeds x.
    value = {at_least(x.even, even.minus_one()), at_least(x.odd, odd.minus_one())};
    slope = {even.value(), odd.value()};
  }
};

VRK_INLINE Block sigmoid(Block x) {
  return x.map([](Vec v) VRK_LAMBDA {
    return 1.f / (1.f + short_exponential(clamp(-v, -88.f, 88.f)).value());
  });
}

}  // namespace vrk::VRK_ISA
