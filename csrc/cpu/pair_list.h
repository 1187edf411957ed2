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
        columns_(masks.pairs ? masks.N * masks.S : 0),
        position_(masks.pairs ? masks.S : 0),
        used_(masks.pairs ? ceil_div(masks.S, kRun) : 0) {
    if (masks.S > std::numeric_limits<std::int32_t>::max()) reject("target", "has too many rows");
  }

  const Scratch<Index> sources, targets;  // those that are not masked
  Index n = 0, s = 0;                     // and how many
  Index count = 0;                        // of pairs

  // Looks at the sources from `top` to before `end`.
  void select(Index sample, Index top, Index end) {
    const std::uint8_t* source_mask = advance(masks_.sources, sample * masks_.N);
    const std::uint8_t* target_mask = advance(masks_.targets, sample * masks_.S);
    if (masks_.pairs)
      std::fill_n(+used_, ceil_div(masks_.S, kRun), 0);
    else
      s = list_kept(target_mask, 0, masks_.S, targets);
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
  static constexpr Index kRun = 64;  // targets whose mask fits one word

  const PairMasks masks_;
  const Scratch<Index> first_;
  const Scratch<std::int32_t> columns_, position_;
  const Scratch<std::uint64_t> used_;  // a bit for each target that is in some pair

  // Bit j says whether byte j is set, for up to 64 bytes.
  static VRK_INLINE std::uint64_t to_bits(const std::uint8_t* bytes, Index count) {
    constexpr std::uint64_t kLow = 0x7F7F7F7F7F7F7F7F, kGatherTopBits = 0x0002040810204081;
    std::uint64_t bits = 0;
    Index j = 0;
    for (std::uint64_t eight; j + 8 <= count; j += 8) {
      std::memcpy(&eight, bytes + j, 8);
      const std::uint64_t top_bits = (((eight & kLow) + kLow) | eight) & ~kLow;
      bits |= top_bits * kGatherTopBits >> 56 << j;
    }
    for (; j < count; ++j) bits |= std::uint64_t{bytes[j] != 0} << j;
    return bits;
  }

  Index list_row(Index row, const std::uint8_t* target_mask, std::int32_t* out) const {
    const Index S = masks_.S;
    Index found = 0;
    for (Index run = 0; run < S; run += kRun) {
      const Index length = std::min(kRun, S - run);
      std::uint64_t kept = to_bits(masks_.pairs + row * S + run, length);
      if (target_mask) kept &= to_bits(target_mask + run, length);
      used_[run / kRun] |= kept;
      for (; kept; kept &= kept - 1)
        out[found++] = static_cast<std::int32_t>(run + __builtin_ctzll(kept));
    }
    return found;
  }

  void squeeze_targets() {
    s = 0;
    for (Index j = 0; j < masks_.S; ++j) {
      position_[j] = static_cast<std::int32_t>(s);
      if (used_[j / kRun] >> j % kRun & 1) targets[s++] = j;
    }
    if (s == 0 || targets[s - 1] == s - 1) return;
    for (Index pair = 0; pair < count; ++pair) columns_[pair] = position_[columns_[pair]];
  }
};

}  // namespace vrk::VRK_ISA
