// A thread writes one subset. The seed is read on the device, so a replayed graph draws anew.
#include "common/sampler.h"
#include "stream.h"

namespace vrk::cuda {
namespace {

// Sizes travel by value: a table in device memory would need a copy, which cannot be captured.
struct Draws {
  static constexpr Index kSizesALaunch = 256;

  const std::uint64_t* seed;
  std::int32_t* out;
  Index batch, S, t, width, first_size, count;
  int n;
  std::int32_t sizes[kSizesALaunch];
};

__global__ void __launch_bounds__(kBlock) sample(const __grid_constant__ Draws a) {
  const Index stride = Index{gridDim.x} * kBlock, rows = a.batch * a.count * a.t;
  for (Index i = Index{blockIdx.x} * kBlock + threadIdx.x; i < rows; i += stride) {
    const int row = static_cast<int>(i % a.t), s = static_cast<int>(i / a.t % a.count);
    const Index group = i / a.t / a.count * a.S + a.first_size + s;
    const SubsetDraw draw{*a.seed, std::uint64_t(group), a.n, a.sizes[s],
                          count_subsets(a.n, a.sizes[s])};
    std::int32_t* out = a.out + (group * a.t + row) * a.width;
    write_subset(draw, row, [&](int other) { return draw_digit(draw, other); }, out, int(a.width));
  }
}

}  // namespace

void sample_subsets(const Call& call) {
  const SamplerCall a(call);
  const Stream stream(call);
  for (Index first = 0; first < a.S && a.batch && a.t; first += Draws::kSizesALaunch) {
    const Index count = std::min(Draws::kSizesALaunch, a.S - first);
    Draws draws{a.seed, a.out, a.batch, a.S, a.t, a.width, first, count, static_cast<int>(a.n), {}};
    std::copy_n(a.sizes.begin() + first, count, draws.sizes);
    sample<<<blocks_for(a.batch * count * a.t), kBlock, 0, stream>>>(draws);
    check(cudaGetLastError());
  }
}

}  // namespace vrk::cuda
