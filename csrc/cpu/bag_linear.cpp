// out = x weight^T + bias, for an x that is nearly all zeros. Each pass finds the other values
// anew, and spends its arithmetic on those alone.
#include "pair_list.h"
#include "sparse_rows.h"
#include "transpose.h"

namespace vrk::VRK_ISA {
namespace {

// Bit j says whether lane j is anything but zero.
VRK_INLINE std::uint64_t nonzero_bits(Vec x) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(x, Vec{}, _CMP_NEQ_UQ);
#elif defined(__AVX2__) && VRK_LANES == 8
  return _mm256_movemask_ps((Vec)(x != 0.f));
#else
  std::uint64_t bits = 0;
  for (int lane = 0; lane < kLanes; ++lane) bits |= std::uint64_t{x[lane] != 0} << lane;
  return bits;
#endif
}

bool is_finite(const float* values, Index count) {
  Vec zero_or_nan{};
  for_lanes(count, [&](Index i, auto lanes) VRK_LAMBDA {
    zero_or_nan = (Vec)((Bits)zero_or_nan | (Bits)(lanes.load(values + i) * 0.f));
  });
  return !nonzero_bits(zero_or_nan);
}

// The entries of a part of a row that count.
struct Bag {
  // Zero times an infinity is NaN, so the zeros count too unless the other operand is finite.
  const bool skips_zeros;
  const Index width;
  const Scratch<std::int32_t> columns{width};
  const Scratch<> values{width};

  ListedColumns list(const float* row, Index length) const {
    Index count = 0;
    for (Index first = 0; first < length; first += 64) {
      const Index run = std::min<Index>(64, length - first);
      std::uint64_t kept = skips_zeros ? 0 : ~std::uint64_t{0} >> (64 - run);
      for_lanes(run, [&](Index j, auto lanes)
                         VRK_LAMBDA { kept |= nonzero_bits(lanes.load(row + first + j)) << j; });
      for (; kept; kept &= kept - 1) {
        columns[count] = static_cast<std::int32_t>(first + __builtin_ctzll(kept));
        values[count] = row[columns[count]];
        ++count;
      }
    }
    return {count, columns};
  }
};

}  // namespace

void bag_linear_forward(const Call& call) {
  const Index m = call.dim("x", 0), k = call.dim("x", 1), n = call.dim("weight", 0);
  if (k > std::numeric_limits<std::int32_t>::max()) reject("x", "is too wide");
  const float *x = call.floats("x", {m, k}), *weight = call.floats("weight", {n, k});
  const float* bias = call.optional_floats("bias", {n});
  float* out = call.floats("out", {m, n});
  call.prefer_huge_pages({"out"});
  const Scratch<> by_input(k * n);
  transpose_into(by_input, n, weight, k, n, k);
  const bool skips_zeros = is_finite(by_input, k * n);
  Team(call).run(m, k / 4.0 + n, [&](Tasks& tasks) {
    const Bag bag{skips_zeros, k};
    for (Index row; tasks.next(row);) {
      sum_rows(bag.values, bag.list(x + row * k, k), by_input, n, out + row * n);
      if (bias) add_scaled(out + row * n, bias, 1.f, n);
    }
  });
}

// A task takes some of the inputs through all rows, so its bits do not depend on the threads.
void bag_linear_backward(const Call& call) {
  constexpr Index kInputs = 256;
  constexpr Index kGroup = 2048;  // rows that are summed apart, which keeps the rounding small
  const Index m = call.dim("x", 0), k = call.dim("x", 1), n = call.dim("grad_out", 1);
  const float *x = call.floats("x", {m, k}), *grad = call.floats("grad_out", {m, n});
  float* grad_weight = call.optional_floats("grad_weight", {n, k});
  if (!grad_weight) return;
  const bool skips_zeros = is_finite(grad, m * n);
  Team(call).run(ceil_div(k, kInputs), m * (kInputs / 4.0 + n), [&](Tasks& tasks) {
    const Bag bag{skips_zeros, kInputs};
    const Scratch<> total(kInputs * n), group(kInputs * n);
    for (Index task; tasks.next(task);) {
      const Index first = task * kInputs, inputs = std::min(kInputs, k - first);
      clear(total, inputs * n);
      for (Index top = 0; top < m; top += kGroup) {
        clear(group, inputs * n);
        for (Index row = top; row < std::min(m, top + kGroup); ++row) {
          const float* later = x + std::min(row + 4, m - 1) * k + first;
          for (Index j = 0; j < inputs; j += 16) __builtin_prefetch(later + j);
          add_to_rows(grad + row * n, bag.values, bag.list(x + row * k + first, inputs), group, n);
        }
        add_scaled(total, group, 1.f, inputs * n);
      }
      transpose_into(grad_weight + first, k, total, n, inputs, n);
    }
  });
}

}  // namespace vrk::VRK_ISA
