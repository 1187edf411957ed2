// Sees a tensor [B, rows, d] as a matrix of B d columns, and moves a slice of those columns to and
// from a float32 tile [rows, width]. A kernel then meets whole, aligned vectors, whatever the
// tensor's dtype and width. For a mass, where d is 1, the move is a transposition.
#pragma once

#include "fresh_memory.h"
#include "stored.h"
#include "transpose.h"

namespace vrk::VRK_ISA {

// The columns from `first`. A tile's row has `width` floats, of which those past `count` are zero.
struct Slice {
  Index first, count, width;
};

class Columns {
 public:
  static constexpr Index kMostRows = 64;  // of one move

  // With `serves_all`, the tensor has one sample, which stands for each of the B.
  Columns(const Call& call, std::string_view name, Index B, Index rows, Index d,
          bool optional = false, bool serves_all = false)
      : stored_(call, name, {serves_all ? 1 : B, rows, d}, optional),
        rows_(rows),
        d_(d),
        sample_stride_(serves_all ? 0 : rows * d),
        elements_((serves_all ? 1 : B) * rows * d) {}

  explicit operator bool() const { return bool(stored_); }
  Index rows() const { return rows_; }

  // For a new tensor that is about to be written.
  void map(const Team& team) const {
    if (stored_) map_in_parallel(team, stored_.address(0), elements_ * (stored_.narrow ? 2 : 4));
  }

  void read(Slice slice, Index first_row, Index rows, float* tile) const {
    if (slice.count < slice.width) clear(tile, rows * slice.width);
    if (d_ == 1) return read_mass(slice, first_row, rows, tile);
    for_runs(slice, first_row, rows, [&](Index at, Index place, Index n) VRK_LAMBDA {
      if (d_ > slice.width) prefetch(at + kRowsAhead * d_, n);
      stored_.copy_to(tile + place, at, n);
    });
  }

  void write(Slice slice, Index first_row, Index rows, const float* tile) const {
    if (d_ == 1) return write_mass(slice, first_row, rows, tile);
    for_runs(slice, first_row, rows, [&](Index at, Index place, Index n) VRK_LAMBDA {
      if (d_ > slice.width) prefetch(at + kRowsAhead * d_, n);
      stored_.copy_from(tile + place, at, n);
    });
  }

 private:
  static constexpr Index kRowsAhead = 8;
  const Stored stored_;
  const Index rows_, d_, sample_stride_, elements_;

  // For short runs that lie far apart, which the chip's own prefetcher does not follow.
  VRK_INLINE void prefetch(Index at, Index n) const {
    const Index size = stored_.narrow ? 2 : 4;
    const auto start = reinterpret_cast<std::uintptr_t>(stored_.address(0)) + at * size;
    for (Index byte = 0; byte < n * size; byte += 64)
      __builtin_prefetch(reinterpret_cast<const void*>(start + byte));
  }

  // body(place in the tensor, place in the tile, length) for each row of each sample in the slice.
  template <class Body>
  VRK_INLINE void for_runs(Slice slice, Index first_row, Index rows, Body body) const {
    Index sample = slice.first / d_, feature = slice.first % d_;
    for (Index column = 0; column < slice.count; ++sample, feature = 0) {
      const Index n = std::min(d_ - feature, slice.count - column);
      const Index start = sample * sample_stride_ + first_row * d_ + feature;
      for (Index row = 0; row < rows; ++row) body(start + row * d_, row * slice.width + column, n);
      column += n;
    }
  }

  // body(place in the tensor, column, how many) for four samples at a time.
  template <class Body>
  VRK_INLINE void for_fours(Slice slice, Index first_row, Index rows, Body body) const {
    for (Index column = 0; column < slice.count; column += 4) {
      const Index at = (slice.first + column) * sample_stride_ + first_row;
      const Index samples = std::min<Index>(4, slice.count - column);
      for (Index k = 0; k < samples; ++k) prefetch(at + k * sample_stride_ + rows, rows);
      body(at, column, samples);
    }
  }

  void read_mass(Slice slice, Index first_row, Index rows, float* tile) const {
    for_fours(slice, first_row, rows, [&](Index at, Index column, Index samples) VRK_LAMBDA {
      float widened[4 * kMostRows];
      for (Index k = 0; stored_.narrow && k < samples; ++k)
        stored_.copy_to(widened + k * kMostRows, at + k * sample_stride_, rows);
      const Index stride = stored_.narrow ? kMostRows : sample_stride_;
      transpose_into(tile + column, slice.width, stored_.floats(at, widened), stride, samples,
                     rows);
    });
  }

  void write_mass(Slice slice, Index first_row, Index rows, const float* tile) const {
    for_fours(slice, first_row, rows, [&](Index at, Index column, Index samples) VRK_LAMBDA {
      float wide[4 * kMostRows];
      const Index stride = stored_.narrow ? kMostRows : sample_stride_;
      transpose_into(stored_.floats(at, wide), stride, tile + column, slice.width, rows, samples);
      for (Index k = 0; stored_.narrow && k < samples; ++k)
        stored_.copy_from(wide + k * kMostRows, at + k * sample_stride_, rows);
    });
  }
};

}  // namespace vrk::VRK_ISA
