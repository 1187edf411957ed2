// common/philox.h for several counters at once. Compilers leave its 64-bit products scalar.
#pragma once

#include "simd.h"

namespace vrk::VRK_ISA {

// Each lane holds a word in its low half. Its high half is ignored.
typedef std::uint64_t WordLanes __attribute__((vector_size(kLanes * 4)));
constexpr int kCounters = kLanes / 2;

VRK_INLINE WordLanes whole_product(WordLanes words, std::uint32_t factor) {
#if defined(__AVX512F__)
  return (WordLanes)_mm512_mul_epu32((__m512i)words, _mm512_set1_epi32(factor));
#elif defined(__AVX2__) && VRK_LANES == 8
  return (WordLanes)_mm256_mul_epu32((__m256i)words, _mm256_set1_epi32(factor));
#elif defined(__SSE2__) && VRK_LANES == 4
  return (WordLanes)_mm_mul_epu32((__m128i)words, _mm_set1_epi32(factor));
#else
  return (words & 0xFFFFFFFFu) * factor;
#endif
}

// The counters are dealt to the lanes so that putting the results in order moves nothing across
// 128 bits.
#if VRK_LANES == 16
#define VRK_DEALT 0, 4, 1, 5, 2, 6, 3, 7
#define VRK_EVEN_LANES 0, 8, 2, 10, 4, 12, 6, 14
#define VRK_ODD_LANES 1, 9, 3, 11, 5, 13, 7, 15
#elif VRK_LANES == 8
#define VRK_DEALT 0, 2, 1, 3
#define VRK_EVEN_LANES 0, 4, 2, 6
#define VRK_ODD_LANES 1, 5, 3, 7
#else
#define VRK_DEALT 0, 1
#define VRK_EVEN_LANES 0, 2
#define VRK_ODD_LANES 1, 3
#endif

// Writes philox(seed, {i, b, c, d}), 16 bytes each, for each i below `count`.
// `count` is a multiple of kCounters.
inline void philox_run(std::uint64_t seed, Index count, std::uint32_t b, std::uint32_t c,
                       std::uint32_t d, void* out) {
  WordLanes counters{VRK_DEALT};
  for (Index i = 0; i < count; i += kCounters, counters += kCounters) {
    auto key0 = static_cast<std::uint32_t>(seed), key1 = static_cast<std::uint32_t>(seed >> 32);
    WordLanes w[4] = {counters, WordLanes{} + b, WordLanes{} + c, WordLanes{} + d};
    VRK_UNROLL for (int round = 0; round < 10; ++round) {
      const WordLanes first = whole_product(w[0], 0xD2511F53);
      const WordLanes second = whole_product(w[2], 0xCD9E8D57);
      w[0] = second >> 32 ^ (w[1] ^ key0), w[1] = second;
      w[2] = first >> 32 ^ (w[3] ^ key1), w[3] = first;
      key0 += 0x9E3779B9, key1 += 0xBB67AE85;
    }
    const WordLanes front = (w[0] & 0xFFFFFFFFu) | w[1] << 32;
    const WordLanes back = (w[2] & 0xFFFFFFFFu) | w[3] << 32;
    const WordLanes earlier = VRK_SHUFFLE(WordLanes, front, back, VRK_EVEN_LANES);
    const WordLanes later = VRK_SHUFFLE(WordLanes, front, back, VRK_ODD_LANES);
    std::memcpy(static_cast<char*>(out) + 16 * i, &earlier, sizeof earlier);
    std::memcpy(static_cast<char*>(out) + 16 * i + sizeof earlier, &later, sizeof later);
  }
}

}  // namespace vrk::VRK_ISA
