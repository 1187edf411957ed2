// Multiply-adds that touch no memory. Timed, they give the most arithmetic that one core can do.
#include "simd.h"

namespace vrk::VRK_ISA {
namespace {

// Independent sums: enough to hide the instruction's latency, and few enough to stay in registers.
constexpr int kSums = kRegisters * 3 / 4;

// AVX-512's bfloat16 product, of two pairs a lane. It is assembly, so that no other code of this
// file needs a CPU that has it.
VRK_INLINE void add_pair_products([[maybe_unused]] Vec& total, [[maybe_unused]] Vec factor) {
#ifdef __AVX512F__
  asm("vdpbf16ps %1, %1, %0" : "+v"(total) : "v"(factor));
#else
  reject("bfloat16_products", "need AVX-512");
#endif
}

template <bool Pairs>
float multiply_add_in_registers(Index rounds, float operand) {
  const Vec factor = splat(operand);
  Vec totals[kSums];
  for (int i = 0; i < kSums; ++i) totals[i] = splat(i);
  for (Index round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (int i = 0; i < kSums; ++i) {
      if constexpr (Pairs)
        add_pair_products(totals[i], factor);
      else
        totals[i] = totals[i] * factor + factor;
    }
  }
  Vec all{};
  for (const Vec& total : totals) all += total;
  return sum(all);
}

}  // namespace

// `out` gets the count of operations, and the result, without which the loop could be dropped.
void multiply_adds(const Call& call) {
  const Index rounds = call.integer("rounds");
  const bool pairs = call.integer("bfloat16_products");
  float* out = call.floats("out", {2});
  out[0] = float(rounds) * kSums * kLanes * (pairs ? 4 : 2);
  out[1] = pairs ? multiply_add_in_registers<true>(rounds, 0.5f)
                 : multiply_add_in_registers<false>(rounds, 0.5f);
}

}  // namespace vrk::VRK_ISA
