// One row of `sample_subsets`, for the CPU and CUDA builds alike.
// `vrkernels/ops/sampler/reference.py` explains the method and gives the same bits.
#pragma once

#include "call.h"
#include "philox.h"

namespace vrk {

constexpr std::int64_t kMaxObjects = 2048;
constexpr std::int64_t kMaxRanked = std::int64_t{1} << 52;  // times kMaxObjects, it fits 63 bits

// C(n, k), or kMaxRanked if it is no smaller.
VRK_SHARED std::int64_t count_subsets(int n, int k) {
  if (k > n) return 0;
  if (k > n - k) k = n - k;
  std::int64_t count = 1;
  for (int i = 0; i < k; ++i) {
    count = count * (n - i) / (i + 1);
    if (count >= kMaxRanked) return kMaxRanked;
  }
  return count;
}

// The checked arguments of a call.
struct SamplerCall {
  const Call& call;
  const std::vector<Index>& sizes = call.integers("sizes");
  const Index n = call.integer("n"), S = static_cast<Index>(sizes.size());
  const Index batch = call.dim("out", 0), t = call.dim("out", 2), width = call.dim("out", 3);
  std::int32_t* out = call.indices("out", {batch, S, t, width});
  const std::uint64_t* seed = call.seed();

  explicit SamplerCall(const Call& arguments) : call(arguments) {
    if (n < 0 || n > kMaxObjects) reject("n", "is out of range");
    for (Index k : sizes)
      if (k < 1 || k > width) reject("sizes", "is out of range");
  }
};

struct SubsetDraw {
  std::uint64_t seed;
  std::uint64_t group;  // sample * number of sizes + index of the size
  int n, k;
  std::int64_t count;  // count_subsets(n, k)
};

VRK_SHARED Words random_words(const SubsetDraw& draw, int row, int position) {
  return philox(draw.seed, {static_cast<std::uint32_t>(position), static_cast<std::uint32_t>(row),
                            static_cast<std::uint32_t>(draw.group),
                            static_cast<std::uint32_t>(draw.group >> 32)});
}

// Which of the subsets that earlier rows left over this row takes: 94 random bits, reduced.
VRK_SHARED std::int64_t draw_digit(const SubsetDraw& draw, int row) {
  const Words w = random_words(draw, row, 0);
  const std::int64_t left = draw.count - row;
  std::int64_t digit = ((std::int64_t{w.a >> 2} << 32) | w.b) % left;
  for (int shift = 0; shift < 32; shift += 8) digit = (digit << 8 | (w.c >> shift & 255)) % left;
  return digit;
}

// `digit(i)` is draw_digit(draw, i), computed or looked up.
template <class Digit>
VRK_SHARED void write_subset(const SubsetDraw& draw, int row, Digit digit, std::int32_t* out,
                             int width) {
  int taken = 0;
  if (row < draw.count) {
    const bool ranked = draw.count < kMaxRanked;
    std::int64_t rank = 0, count = draw.count;
    if (ranked) {
      rank = digit(row);
      for (int earlier = row - 1; earlier >= 0; --earlier) rank += rank >= digit(earlier);
    }
    for (int object = 0; taken < draw.k; ++object) {
      const int wanted = draw.k - taken, left = draw.n - object;
      bool take;
      if (ranked) {
        const std::int64_t with_object = count * wanted / left;
        take = rank < with_object;
        rank -= take ? 0 : with_object;
        count = take ? with_object : count - with_object;
      } else {
        take = (std::int64_t{random_words(draw, row, object).a} * left >> 32) < wanted;
      }
      if (take) out[taken++] = object;
    }
  }
  for (; taken < width; ++taken) out[taken] = -1;
}

}  // namespace vrk
