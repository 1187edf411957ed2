// Philox-4x32-10 (Salmon et al., SC 2011), for the CPU and CUDA builds alike.
#pragma once

#include <cstdint>

#include "shared.h"

namespace vrk {

struct Words {
  std::uint32_t a, b, c, d;
};

VRK_SHARED Words philox(std::uint64_t seed, Words w) {
  auto key0 = static_cast<std::uint32_t>(seed), key1 = static_cast<std::uint32_t>(seed >> 32);
#ifndef __CUDACC__
#pragma GCC unroll 10
#endif
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * w.a;
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * w.c;
    w = {static_cast<std::uint32_t>(second >> 32) ^ w.b ^ key0, static_cast<std::uint32_t>(second),
         static_cast<std::uint32_t>(first >> 32) ^ w.d ^ key1, static_cast<std::uint32_t>(first)};
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  return w;
}

}  // namespace vrk
