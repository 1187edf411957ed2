// Shares the rows of a graph's ordering among threads, so that a hub stalls none of them.
//
// The sorted edges are cut into parts of equal work, and a cut may fall inside a long row. Each
// part then computes a *piece* of that row, and the pieces are joined afterwards, in order. The
// cuts follow from the graph alone, so the bits do not depend on the threads.
#pragma once

#include <vector>

#include "parallel.h"

namespace vrk::VRK_ISA {

// `Ordering` of ops/graphs/ordering.py, by source or by target.
struct Ordering {
  Index rows, edges;
  // Graph attention has no types, and lists another field in their place.
  const std::int32_t *offsets, *neighbours, *types, *numbers;

  Ordering(const Call& call, std::string_view offsets_name, std::string_view name, Index rows)
      : rows(rows),
        edges(call.dim(name, 1)),
        offsets(call.indices(offsets_name, {rows + 1})),
        neighbours(call.indices(name, {3, edges})),
        types(neighbours + edges),
        numbers(types + edges) {
    if (offsets[0] != 0 || offsets[rows] != edges) reject(offsets_name, "do not span the edges");
  }

  Index degree(Index row) const { return offsets[row + 1] - offsets[row]; }
};

// Consecutive rows of one part. Row `first + i` has the edges from bounds[i] to bounds[i + 1]
// there.
struct RowBlock {
  static constexpr Index kMostRows = 64;
  static constexpr Index kNone = -1;

  Index first, rows;
  Index owned;        // how many of them end in this part, which alone may write to those
  Index first_piece;  // where to keep the first row, if it began in an earlier part and ends here
  Index last_piece;   // where to keep the last row, if it goes on in the next part
  std::int32_t bounds[kMostRows + 1];
};

class RowParts {
 public:
  static constexpr Index kLongRow = 256;  // a shorter row stays whole

  RowParts(const Ordering& ordering, Index most_parts) : ordering_(ordering) {
    const Index work = work_before(ordering.rows);
    const Index parts = std::max<Index>(1, std::min(work / kLeastWork, most_parts));
    for (Index part = 0; part <= parts; ++part) cuts_.push_back(cut_at(work * part / parts));
  }

  Index count() const { return static_cast<Index>(cuts_.size()) - 1; }
  Index pieces() const { return 2 * count(); }
  double work_per_part() const { return double(work_before(ordering_.rows)) / count(); }

  // body(block) over the part's rows, in order.
  template <class Body>
  void for_blocks(Index part, Body body) const {
    const Cut begin = cuts_[part], end = cuts_[part + 1];
    const Index end_row = end.row + splits_row(end);
    RowBlock block;
    for (block.first = begin.row; block.first < end_row; block.first += block.rows) {
      block.rows = std::min(RowBlock::kMostRows, end_row - block.first);
      block.owned = std::min(block.rows, end.row - block.first);
      const bool ends_a_split_row = block.first == begin.row && block.owned && splits_row(begin);
      block.first_piece = ends_a_split_row ? 2 * part : RowBlock::kNone;
      block.last_piece = block.owned < block.rows ? 2 * part + 1 : RowBlock::kNone;
      std::copy_n(ordering_.offsets + block.first, block.rows + 1, block.bounds);
      block.bounds[0] = std::max(block.bounds[0], begin.edge);
      block.bounds[block.rows] = std::min(block.bounds[block.rows], end.edge);
      body(block);
    }
  }

  // For each row that was split: join(its first piece, a later piece) for each of the later ones,
  // and then finish(row, its first piece).
  template <class Join, class Finish>
  void for_split_rows(Join join, Finish finish) const {
    for (Index part = 1; part < count(); ++part) {
      if (!splits_row(cuts_[part])) continue;
      const Index row = cuts_[part].row, total = 2 * part - 1;
      for (; cuts_[part + 1].row == row; ++part) join(total, 2 * part + 1);
      join(total, 2 * part);
      finish(row, total);
    }
  }

 private:
  static constexpr Index kRowWork = 4;       // a row costs as much as so many edges
  static constexpr Index kLeastWork = 2048;  // of a part

  struct Cut {
    Index row;
    std::int32_t edge;
  };

  const Ordering& ordering_;
  std::vector<Cut> cuts_;

  Index work_before(Index row) const { return ordering_.offsets[row] + kRowWork * row; }
  bool splits_row(Cut cut) const { return cut.edge > ordering_.offsets[cut.row]; }

  // At a row's start or strictly inside it, so that no piece is empty.
  Cut cut_at(Index work) const {
    Index row = 0;
    for (Index last = ordering_.rows; row < last;) {
      const Index middle = (row + last + 1) / 2;
      if (work_before(middle) <= work)
        row = middle;
      else
        last = middle - 1;
    }
    const bool is_long = row < ordering_.rows && ordering_.degree(row) >= kLongRow;
    const Index inside = is_long ? std::min(work - work_before(row), ordering_.degree(row) - 1) : 0;
    return {row, static_cast<std::int32_t>(ordering_.offsets[row] + inside)};
  }
};

}  // namespace vrk::VRK_ISA
