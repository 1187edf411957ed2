// A task draws the subsets of one size for one sample.
#include "common/sampler.h"

#include "parallel.h"

namespace vrk::VRK_ISA {

void sample_subsets(const Call& call) {
  const SamplerCall sampler(call);
  Team(call).run(sampler.batch * sampler.S, 20.0 * sampler.t * sampler.n, [&](Tasks& tasks) {
    const Scratch<Index> digits(sampler.t);
    for (Index group; tasks.next(group);) {
      const int n = static_cast<int>(sampler.n),
                k = static_cast<int>(sampler.sizes[group % sampler.S]);
      const SubsetDraw draw{*sampler.seed, std::uint64_t(group), n, k, count_subsets(n, k)};
      for (int row = 0; row < sampler.t; ++row) {
        if (row < draw.count) digits[row] = draw_digit(draw, row);
        std::int32_t* out = sampler.out + (group * sampler.t + row) * sampler.width;
        write_subset(draw, row, [&](int i) { return digits[i]; }, out, int(sampler.width));
      }
    }
  });
}

}  // namespace vrk::VRK_ISA
