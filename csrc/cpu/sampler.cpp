#include "common/sampler.h"

#include "parallel.h"

namespace vrk::VRK_ISA {

void sample_subsets(const Call& call) {
  const SamplerCall a(call);
  Team(call).run(a.batch * a.S, 20.0 * a.t * a.n, [&](Tasks& tasks) {
    const Scratch<Index> digits(a.t);
    for (Index group; tasks.next(group);) {
      const int n = static_cast<int>(a.n), k = static_cast<int>(a.sizes[group % a.S]);
      const SubsetDraw draw{*a.seed, std::uint64_t(group), n, k, count_subsets(n, k)};
      for (int row = 0; row < a.t; ++row) {
        if (row < draw.count) digits[row] = draw_digit(draw, row);
        std::int32_t* out = a.out + (group * a.t + row) * a.width;
        write_subset(draw, row, [&](int i) { return digits[i]; }, out, int(a.width));
      }
    }
  });
}

}  // namespace vrk::VRK_ISA
