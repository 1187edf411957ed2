// A tensor that may hold float32 or bfloat16. Converting large ones in Python instead would cost
// more, in fresh pages, than the narrower dtype saves.
#pragma once

#include "parallel.h"

namespace vrk::VRK_ISA {

class Stored {
 public:
  Stored(const Call& call, std::string_view name, Call::Shape shape, bool optional = false)
      : narrow(call.kind(name) == Kind::bfloat16),
        data_(call.data(name, narrow ? Kind::bfloat16 : Kind::float32, shape, optional)) {}

  const bool narrow;  // it holds bfloat16

  explicit operator bool() const { return data_; }
  void* address(Index at) const { return static_cast<char*>(data_) + at * (narrow ? 2 : 4); }
  void clear(Index at, Index n) const { std::memset(address(at), 0, n * (narrow ? 2 : 4)); }

  // Into L2.
  VRK_INLINE void prefetch(Index at, Index n) const {
    const char* first = static_cast<char*>(address(at));
    for (Index byte = 0; byte < n * (narrow ? 2 : 4); byte += 64)
      __builtin_prefetch(first + byte, 0, 2);
  }

  // body(offset, values, lanes) over the n elements from `at`; the last vector is padded with
  // zeros.
  template <class Body>
  VRK_INLINE void read(Index at, Index n, Body body) const {
    const char* in = static_cast<char*>(address(at));
    if (!narrow)
      return for_lanes(n, [&](Index j, auto lanes) VRK_LAMBDA {
        body(j, lanes.load(reinterpret_cast<const float*>(in) + j), lanes);
      });
    for_lanes(n, [&](Index j, auto lanes) VRK_LAMBDA {
      Halves halves{};
      std::memcpy(&halves, in + 2 * j, 2 * lanes.count);
      body(j, (Vec)(widened(halves) << 16), lanes);
    });
  }

  // Sets the n elements from `at` to values(offset, lanes).
  template <class Values>
  VRK_INLINE void write(Index at, Index n, Values values) const {
    char* out = static_cast<char*>(address(at));
    if (!narrow)
      return for_lanes(n, [&](Index j, auto lanes) VRK_LAMBDA {
        lanes.store(reinterpret_cast<float*>(out) + j, values(j, lanes));
      });
    for_lanes(n, [&](Index j, auto lanes) VRK_LAMBDA {
      const Vec v = values(j, lanes);
      const Halves halves = __builtin_convertvector(v == v ? round_to_bfloat16(v) : kNan, Halves);
      std::memcpy(out + 2 * j, &halves, 2 * lanes.count);
    });
  }

  void copy_to(float* out, Index at, Index n) const {
    read(at, n, [=](Index j, Vec v, auto lanes) VRK_LAMBDA { lanes.store(out + j, v); });
  }
  void copy_from(const float* in, Index at, Index n) const {
    write(at, n, [=](Index j, auto lanes) VRK_LAMBDA { return lanes.load(in + j); });
  }

  // Where a product finds or leaves the elements from `at`: in place, or else in `scratch`, which
  // the caller then copies.
  float* floats(Index at, float* scratch) const {
    return narrow ? scratch : static_cast<float*>(address(at));
  }

 private:
  static constexpr std::uint32_t kNan = 0x7FC0;
  typedef std::uint16_t Halves __attribute__((vector_size(kLanes * 2)));
  void* const data_;

  static VRK_INLINE Bits widened(Halves halves) {
#ifdef __AVX512F__
    return (Bits)_mm512_cvtepu16_epi32((__m256i)halves);  // GCC would convert in two halves
#else
    return __builtin_convertvector(halves, Bits);
#endif
  }
};

}  // namespace vrk::VRK_ISA
