// Which pairs of a sample take part, so that no kernel spends time on a masked one or reads its
// padding.
#pragma once

#include "parallel.h"

namespace vrk::VRK_ISA {

// One source's targets, as ascending positions in PairList::targets.
struct AllColumns {
  static constexpr bool kListed = false;
  Index count;
  VRK_INLINE Index operator[](Index j) const { return j; }
};

struct ListedColumns {
  static constexpr bool kListed = true;
  Index count;
  const std::int32_t* columns;
  VRK_INLINE Index operator[](Index j) const { return columns[j]; }
};

// A batch's masks. Any may be absent, and a pair must pass all that are present.
struct PairMasks {
  Index N, S;
  const std::uint8_t* sources;  // [B, N]
  const std::uint8_t* targets;  // [B, S]
  const std::uint8_t* pairs;    // [B, N, S]
};

// Pairs are numbered source by source. With a mask of pairs, a node in none counts as masked.
class PairList {
 public:
  explicit PairList(const PairMasks& masks)
      : sources(masks.N),
        targets(masks.S),
        masks_(masks),
        first_(masks.N + 1),
        columns_(masks.pairs ? masks.N * masks.S + 1 : 0),
        position_(masks.pairs ? masks.S : 0) {
    if (masks.S > std::numeric_limits<std::int32_t>::max()) reject("target", "has too many rows");
  }

  const Scratch<Index> sources, targets;  // those that are not masked
  Index n = 0, s = 0;                     // and how many
  Index count = 0;                        // of pairs

  // Looks at the sources from `top` to before `end`.
  void select(Index sample, Index top, Index end) {
    const std::uint8_t* source_mask = advance(masks_.sources, sample * masks_.N);
    const std::uint8_t* target_mask = advance(masks_.targets, sample * masks_.S);
    if (!masks_.pairs) s = list_kept(target_mask, 0, masks_.S, targets);
    n = count = 0;
    for (Index row = top; row < end; ++row) {
      first_[row] = count;
      if (source_mask && !source_mask[row]) continue;
      count += masks_.pairs ? list_row(sample * masks_.N + row, target_mask, columns_ + count) : s;
      if (count > first_[row]) sources[n++] = row;
    }
    first_[end] = count;
    if (masks_.pairs) squeeze_targets();
  }

  // The number of a source's first pair.
  Index first(Index row) const { return first_[row]; }

  // Calls body(columns_of), where columns_of(row) gives a source's targets. Where every source
  // meets every target, that needs no list.
  template <class Body>
  VRK_INLINE void visit(Body body) const {
    const Index* first = first_;
    const std::int32_t* columns = columns_;
    if (count == n * s)
      body([=](Index row) { return AllColumns{first[row + 1] - first[row]}; });
    else
      body([=](Index row) {
        return ListedColumns{first[row + 1] - first[row], columns + first[row]};
      });
  }

 private:
  const PairMasks masks_;
  const Scratch<Index> first_;
  const Scratch<std::int32_t> columns_, position_;

  // Writes one past the list, which saves an unpredictable branch for each pair.
  Index list_row(Index row, const std::uint8_t* target_mask, std::int32_t* out) const {
    constexpr std::uint8_t kEmptyRun[32] = {};
    constexpr Index kRun = sizeof kEmptyRun;
    const Index S = masks_.S;
    const std::uint8_t* allowed = masks_.pairs + row * S;
    const std::uint8_t* real = target_mask ? target_mask : allowed;
    Index found = 0;
    for (Index run = 0; run < S; run += kRun) {
      if (run + kRun <= S && !std::memcmp(allowed + run, kEmptyRun, kRun)) continue;
      for (Index j = run, end = std::min(run + kRun, S); j < end; ++j) {
        out[found] = static_cast<std::int32_t>(j);
        found += (allowed[j] != 0) & (real[j] != 0);
      }
    }
    return found;
  }

  void squeeze_targets() {
    std::fill_n(+position_, masks_.S, 0);
    for (Index pair = 0; pair < count; ++pair) position_[columns_[pair]] = 1;
    s = 0;
    for (Index j = 0; j < masks_.S; ++j) {
      if (!position_[j]) continue;
      position_[j] = static_cast<std::int32_t>(s);
      targets[s++] = j;
    }
    if (s == masks_.S) return;
    for (Index pair = 0; pair < count; ++pair) columns_[pair] = position_[columns_[pair]];
  }
};

}  // namespace vrk::VRK_ISA
