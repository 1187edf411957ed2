#include "common/sampler.h"

#include "parallel.h"

namespace vrk::VRK_ISA {

void sample_subsets(const Call& call) {
  const std::vector<Index>& sizes = call.integers("sizes");
  const Index n = call.integer("n"), S = static_cast<Index>(sizes.size());
  const Index batch = call.dim("out", 0), t = call.dim("out", 2), width = call.dim("out", 3);
  std::int32_t* out = call.indices("out", {batch, S, t, width});
  const std::uint64_t seed = *call.seed();
  if (n < 0 || n > kMaxObjects) reject("n", "is out of range");
  for (Index k : sizes)
    if (k < 1 || k > width) reject("sizes", "is out of range");

  Team(call).run(batch * S, 20.0 * t * n, [&](Tasks& tasks) {
    const Scratch<Index> digits(t);
    for (Index group; tasks.next(group);) {
      const int k = static_cast<int>(sizes[group % S]);
      const SubsetDraw draw{seed, std::uint64_t(group), int(n), k, count_subsets(int(n), k)};
      for (int row = 0; row < t; ++row) {
        if (row < draw.count) digits[row] = draw_digit(draw, row);
        write_subset(
            draw, row, [&](int i) { return digits[i]; }, out + (group * t + row) * width,
            int(width));
      }
    }
  });
}

}  // namespace vrk::VRK_ISA
