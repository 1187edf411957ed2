// Walks an ordering of graph attention in batches of edges that are small enough for what they
// gather to stay in the cache, while several loops go over them.
//
// A *short* row lies whole in one batch, usually beside others. A *long* row has batches of its
// own, and threads may share it. The ordering's last row holds unused edges, and is passed over.
#pragma once

#include "row_parts.h"

namespace vrk::VRK_ISA {

constexpr Index kBatch = 64;  // edges
static_assert(kBatch < RowParts::kLongRow, "a short row must not be split");

struct Batch {
  Index begin, end;  // of its edges
  // Its short rows, if it has any: one has the edges from bounds[i] to bounds[i + 1].
  Index short_rows = 0;
  const std::int32_t* bounds = nullptr;

  Index size() const { return end - begin; }
};

// Some of one row's edges. Their sum is added to `start`, or to zero, and stored in `out`.
struct Segment {
  Index row, begin, end;
  const float* start;
  float* out;
};

class EdgeBatches {
 public:
  explicit EdgeBatches(const Ordering& ordering)
      : ordering_(ordering), rows_(ordering.rows - 1), parts_(ordering, kMostParts) {}

  Index parts() const { return parts_.count(); }

  // each_batch(worker, batch) over the long rows, and then each_row(begin, end) for each of them.
  template <class MakeWorker, class EachBatch, class EachRow>
  void for_long_rows(const Team& team, Index width, MakeWorker make_worker, EachBatch each_batch,
                     EachRow each_row) const {
    std::vector<Index> rows;
    std::vector<Batch> batches;
    for (Index row = 0; row < rows_; ++row) {
      if (!is_long(row)) continue;
      rows.push_back(row);
      const Index end = ordering_.offsets[row + 1];
      for (Index e = ordering_.offsets[row]; e < end; e += kBatch)
        batches.push_back({e, std::min(e + kBatch, end)});
    }
    team.run(batches.size(), kBatch * width, [&](Tasks& tasks) {
      auto worker = make_worker();
      for (Index task; tasks.next(task);) each_batch(worker, batches[task]);
    });
    team.for_each(rows.size(), 32 * kBatch, [&](Index task) {
      each_row(ordering_.offsets[rows[task]], ordering_.offsets[rows[task] + 1]);
    });
  }

  // out[row] = bias + the sum of the row's segments. For each batch, a thread's worker gets
  // open(part, batch), then sum(segment) for each segment, and then close().
  template <class MakeWorker>
  void sum_rows(const Team& team, Index width, const float* bias, float* out,
                MakeWorker make_worker) const {
    const Scratch<> pieces(parts_.pieces() * width);
    team.run(parts(), parts_.work_per_part() * width, [&](Tasks& tasks) {
      auto worker = make_worker();
      for (Index part; tasks.next(part);)
        parts_.for_blocks(part, [&](const RowBlock& block) {
          sum_block(worker, part, block, width, bias, out, pieces);
        });
    });
    parts_.for_split_rows(
        [&](Index total, Index piece) {
          add_scaled(pieces + total * width, pieces + piece * width, 1.f, width);
        },
        [&](Index row, Index total) {
          if (row < rows_) std::copy_n(pieces + total * width, width, out + row * width);
        });
  }

 private:
  static constexpr Index kMostParts = 128;

  const Ordering& ordering_;
  const Index rows_;
  const RowParts parts_;

  bool is_long(Index row) const { return ordering_.degree(row) > kBatch; }

  template <class Worker>
  void sum_block(Worker& worker, Index part, const RowBlock& block, Index width, const float* bias,
                 float* out, float* pieces) const {
    const std::int32_t* bounds = block.bounds;
    const Index rows = std::min(block.rows, rows_ - block.first);
    for (Index i = 0, next; i < rows; i = next) {
      const Index row = block.first + i;
      next = i + 1;
      if (is_long(row)) {
        const Index piece = i == block.owned ? block.last_piece
                            : i == 0         ? block.first_piece
                                             : RowBlock::kNone;
        float* total = piece == RowBlock::kNone ? out + row * width : pieces + piece * width;
        const float* start = bounds[i] == ordering_.offsets[row] ? bias : nullptr;
        for (Index e = bounds[i]; e < bounds[next]; e += kBatch, start = total) {
          const Batch batch{e, std::min<Index>(e + kBatch, bounds[next])};
          worker.open(part, batch);
          worker.sum({row, batch.begin, batch.end, start, total});
          worker.close();
        }
        continue;
      }
      while (next < rows && bounds[next + 1] - bounds[i] <= kBatch && !is_long(block.first + next))
        ++next;
      worker.open(part, {bounds[i], bounds[next], next - i, bounds + i});
      for (Index k = i; k < next; ++k) {
        const Index own = block.first + k;
        worker.sum({own, bounds[k], bounds[k + 1], bias, out + own * width});
      }
      worker.close();
    }
  }
};

}  // namespace vrk::VRK_ISA
