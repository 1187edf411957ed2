// AMX's eight tile registers. Each holds 16 rows of 16 floats, or of 16 pairs of bfloat16.
// The portable version serves the sanitizer build.
#pragma once

#include "bfloat_pairs.h"

namespace vrk::VRK_ISA {

constexpr Index kSide = 16;  // of a tile
constexpr Index kTileFloats = kSide * kSide;

// The calling thread's tiles, for as long as it lives. Strides are in floats.
class Tiles {
 public:
#ifdef __AVX512F__
  Tiles() {
    struct alignas(64) {
      std::uint8_t palette = 1, start_row = 0, reserved[14] = {};
      std::uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } static const shapes;
    asm volatile("ldtilecfg %0" ::"m"(shapes));
  }
  ~Tiles() { asm volatile("tilerelease" ::); }

  template <int Tile>
  VRK_INLINE void clear() {
    asm volatile("tilezero %%tmm%c0" ::"i"(Tile));
  }
  template <int Tile>
  VRK_INLINE void load(const float* from, Index stride = kSide) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(stride), "i"(Tile) : "memory");
  }
  template <int Tile>
  VRK_INLINE void store(float* to, Index stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)" ::"r"(to), "r"(stride), "i"(Tile) : "memory");
  }
  // Total[i][j] += the sum over p of the pair A[i][p] times the pair B[p][j].
  template <int Total, int A, int B>
  VRK_INLINE void add_product() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Total), "i"(A), "i"(B));
  }
#else
  template <int Tile>
  void clear() {
    std::fill_n(rows_[Tile], kSide, Vec{});
  }
  template <int Tile>
  void load(const float* from, Index stride = kSide) {
    for (Index i = 0; i < kSide; ++i) rows_[Tile][i] = VRK_ISA::load(from + i * stride);
  }
  template <int Tile>
  void store(float* to, Index stride) {
    for (Index i = 0; i < kSide; ++i) VRK_ISA::store(to + i * stride, rows_[Tile][i]);
  }
  template <int Total, int A, int B>
  void add_product() {
    for (Index i = 0; i < kSide; ++i)
      for (Index p = 0; p < kSide; ++p)
        add_pair_products(rows_[Total][i], (Vec)(Bits{} + ((Bits)rows_[A][i])[p]), rows_[B][p]);
  }

 private:
  Vec rows_[8][kSide];
#endif
};

}  // namespace vrk::VRK_ISA
