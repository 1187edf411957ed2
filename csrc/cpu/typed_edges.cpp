// propagate_relations. Both passes walk the rows of one ordering, and gather the rows' neighbours.
//
// The B d columns are cut into slices of up to 64, and a *wave* is as many slices as fit the cache.
// A wave first packs what it gathers into tables [N, width]. That reads memory in order, and notes
// which rows are zero. A task is then one part of the rows (see row_parts.h) of one slice.
//
// An edge that would only add zeros is skipped, unless an infinity or a NaN could multiply them.
#include "column_slices.h"
#include "typed_edge_loops.h"

namespace vrk::VRK_ISA {
namespace {

enum Reduce { kSum, kMean, kMax, kMin };
constexpr Index kBlockRows = RowBlock::kMostRows;
static_assert(kBlockRows <= Columns::kMostRows);
constexpr Index kWaveBytes = 4 << 20;
constexpr Index kMostWaveSlices = 8;
constexpr Index kWaveTasks = 128;
constexpr Index kEdgesPerTableRow = 64;  // so a part's table of d relation costs little to sum
constexpr Index kSparse = 4;             // skipping pays while under 1 edge in so many remains
constexpr Index kEdgeRun = 4096;

void scale_row(float* row, Index width, float factor) {
  for (Index at = 0; at < width; at += kLanes) store(row + at, load(row + at) * factor);
}

struct Problem {
  const Call& call;
  const Team team{call};
  const Index B = call.dim("x", 0), N = call.dim("x", 1), d = call.integer("d");
  const Index R = call.dim("relation", 1);
  const bool adds = call.integer("adds");
  const Index reduce = call.integer("reduce");
  const Ordering by_target{call, "target_offsets", "by_target", N};
  const Ordering by_source{call, "source_offsets", "by_source", N};
  const Index E = by_target.edges;
  const Columns x = of_nodes("x");
  const Columns relation{call, "relation", B, R, d, false, call.dim("relation", 0) == 1};
  const float* edge_weight = call.optional_floats("edge_weight", {E});

  const Index width = slice_width(B * d), slices = ceil_div(B * d, width);
  const Index wave_slices = std::clamp<Index>(kWaveBytes / (4 * width * (N + R + 1)), 1,
                                              std::clamp<Index>(slices, 1, kMostWaveSlices));

  static Index slice_width(Index columns) {
    Index width = kLanes;
    while (width < std::min(columns, kMostWidth)) width *= 2;
    return width;
  }

  Columns of_nodes(std::string_view name, bool optional = false) const {
    return Columns(call, name, B, N, d, optional);
  }
  Slice slice(Index index) const {
    return {index * width, std::min(width, B * d - index * width), width};
  }
  bool takes_extremes() const { return reduce == kMax || reduce == kMin; }
  float sign() const { return reduce == kMin ? -1 : 1; }

  // body(wave), whose slices are first + slot for each slot below count.
  struct Wave {
    Index first, count;
  };
  template <class Body>
  void for_waves(Body body) const {
    for (Index first = 0; first < slices; first += wave_slices)
      body(Wave{first, std::min(wave_slices, slices - first)});
  }

  // body(slot, first row, rows) in parallel, over so many rows of each slice.
  template <class Body>
  void for_blocks(Wave wave, Index rows, double work_per_row, Body body) const {
    const Index blocks = ceil_div(rows, kBlockRows);
    team.for_each(wave.count * blocks, std::min(rows, kBlockRows) * work_per_row, [&](Index task) {
      const Index first = task % blocks * kBlockRows;
      body(task / blocks, first, std::min(kBlockRows, rows - first));
    });
  }

  template <class Body>
  void for_edges(Body body) const {
    team.for_each(ceil_div(E, kEdgeRun), 4 * kEdgeRun, [&](Index run) {
      for (Index e = run * kEdgeRun; e < std::min(E, (run + 1) * kEdgeRun); ++e) body(e);
    });
  }
};
using Wave = Problem::Wave;

// A wave's slices of one tensor, as tables [rows, width], and what is known of their values.
class Packed {
 public:
  Packed(const Problem& problem, const Columns& tensor)
      : problem_(problem),
        tensor_(tensor),
        rows_(tensor ? tensor.rows() : 0),
        blocks_(ceil_div(rows_, kBlockRows)),
        tables_(problem.wave_slices * rows_ * problem.width),
        nonzero_(problem.wave_slices * rows_),
        findings_(problem.wave_slices * blocks_) {
    map_in_parallel(problem.team, tables_,
                    problem.wave_slices * rows_ * problem.width * sizeof(float));
  }

  // `readers` lists the edges that will gather each row. Under `averages`, they share it equally.
  void pack(Wave wave, const Ordering* readers = nullptr, bool averages = false) {
    const Index width = problem_.width;
    problem_.for_blocks(wave, rows_, width, [&](Index slot, Index first, Index rows) {
      float* tile = table(slot) + first * width;
      tensor_.read(problem_.slice(wave.first + slot), first, rows, tile);
      Finding found{0, are_finite(tile, rows * width)};
      for (Index row = first; readers && row < first + rows; ++row, tile += width) {
        const Index degree = readers->degree(row);
        if (averages && degree > 1) scale_row(tile, width, 1.f / degree);
        const bool is_nonzero = has_nonzero(tile, kLanes) || has_nonzero(tile, width);
        nonzero_[slot * rows_ + row] = is_nonzero;
        found.nonzero_edges += is_nonzero * degree;
      }
      findings_[slot * blocks_ + first / kBlockRows] = found;
    });
  }

  float* table(Index slot) const { return tables_ + slot * rows_ * problem_.width; }

  bool is_finite(Index slot) const {
    const Finding* found = findings_ + slot * blocks_;
    return std::all_of(found, found + blocks_, [](Finding each) { return each.is_finite; });
  }

  // Which rows are not zero, if few edges gather those.
  const std::uint8_t* nonzero_if_sparse(Index slot) const {
    Index edges = 0;
    for (Index block = 0; block < blocks_; ++block)
      edges += findings_[slot * blocks_ + block].nonzero_edges;
    return edges * kSparse < problem_.E ? nonzero_ + slot * rows_ : nullptr;
  }

 private:
  struct Finding {
    Index nonzero_edges;
    bool is_finite;
  };

  const Problem& problem_;
  const Columns& tensor_;
  const Index rows_, blocks_;
  const Scratch<> tables_;
  const Scratch<std::uint8_t> nonzero_;
  const Scratch<Finding> findings_;
};

// One pass over the rows of an ordering.
class Pass {
 public:
  Pass(const Problem& problem, const Ordering& ordering, Index most_parts = kWaveTasks)
      : parts(ordering, std::min(most_parts, kWaveTasks / problem.wave_slices)),
        problem_(problem),
        ordering_(ordering),
        relation_(problem, problem.relation),
        weights_(problem.edge_weight ? problem.E : 0),
        pieces_(problem.wave_slices * parts.pieces() * problem.width) {
    if (!problem.edge_weight) return;
    problem.for_edges([&](Index e) { weights_[e] = problem.edge_weight[ordering.numbers[e]]; });
    has_finite_weights_ = are_finite(weights_, problem.E);
  }

  const RowParts parts;

  void begin(Wave wave) { relation_.pack(wave); }

  // Whether a zero stays zero when it is multiplied by any relation and weight.
  bool keeps_zeros(Index slot) const { return has_finite_weights_ && relation_.is_finite(slot); }

  Walk walk_of(Index slot, const Packed& gathered) const {
    Walk walk{};
    walk.ordering = &ordering_;
    walk.weights = problem_.edge_weight ? static_cast<float*>(weights_) : nullptr;
    walk.gathered = gathered.table(slot);
    walk.relation = relation_.table(slot);
    walk.sign = problem_.sign();
    return walk;
  }

  // Each task takes the Walk of start(slot, part), and runs `loop` on tiles of `own`, if given.
  // finish(slice, first row, rows, tile) takes the results. A split row comes twice: as one of its
  // pieces, and later whole.
  template <class Start, class Finish>
  void run(Wave wave, Loop loop, const Columns* own, bool joins_maxima, Start start,
           Finish finish) const {
    const Index width = problem_.width;
    problem_.team.for_each(
        wave.count * parts.count(), parts.work_per_part() * width, [&](Index task) {
          const Index slot = task / parts.count(), part = task % parts.count();
          const Slice slice = problem_.slice(wave.first + slot);
          const Walk walk = start(slot, part);
          alignas(64) float tile[kBlockRows * kMostWidth];
          parts.for_blocks(part, [&](const RowBlock& block) {
            if (own) own->read(slice, block.first, block.rows, tile);
            loop(walk, block, tile);
            if (block.first_piece != RowBlock::kNone)
              std::copy_n(tile, width, piece(slot, block.first_piece));
            if (block.last_piece != RowBlock::kNone)
              std::copy_n(tile + block.owned * width, width, piece(slot, block.last_piece));
            finish(slice, block.first, block.owned, tile);
          });
        });
    for (Index slot = 0; slot < wave.count; ++slot)
      parts.for_split_rows(
          [&](Index total, Index later) {
            join(piece(slot, total), piece(slot, later), joins_maxima);
          },
          [&](Index row, Index total) {
            finish(problem_.slice(wave.first + slot), row, 1, piece(slot, total));
          });
  }

 private:
  const Problem& problem_;
  const Ordering& ordering_;
  Packed relation_;
  const Scratch<> weights_, pieces_;
  bool has_finite_weights_ = true;

  float* piece(Index slot, Index index) const {
    return pieces_ + (slot * parts.pieces() + index) * problem_.width;
  }

  void join(float* total, const float* later, bool takes_maxima) const {
    for (Index at = 0; at < problem_.width; at += kLanes) {
      const Vec a = load(total + at), b = load(later + at);
      store(total + at, !takes_maxima ? a + b : b != b ? b : at_least(a, b));
    }
  }
};

// Gathers x for each target. finish is as in `Pass::run`.
template <class Finish>
void walk_targets(const Problem& problem, Loop loop, const Columns* own, bool joins_maxima,
                  Finish finish) {
  Pass pass(problem, problem.by_target);
  Packed states(problem, problem.x);
  const bool zeros_add_nothing = !problem.adds && !problem.takes_extremes();
  problem.for_waves([&](Wave wave) {
    pass.begin(wave);
    states.pack(wave, zeros_add_nothing ? &problem.by_source : nullptr);
    Walk walks[kMostWaveSlices];
    for (Index slot = 0; slot < wave.count; ++slot) {
      walks[slot] = pass.walk_of(slot, states);
      if (zeros_add_nothing && pass.keeps_zeros(slot))
        walks[slot].nonzero = states.nonzero_if_sparse(slot);
    }
    pass.run(wave, loop, own, joins_maxima, [&](Index slot, Index) { return walks[slot]; }, finish);
  });
}

}  // namespace

void typed_edges_forward(const Call& call) {
  const Problem problem{call};
  const Columns out = problem.of_nodes("out"), extremes = problem.of_nodes("extremes", true);
  out.map(problem.team);
  extremes.map(problem.team);
  const bool takes_extremes = problem.takes_extremes();
  const Loop loop = loop_for(problem.width, problem.adds, [=](auto loops) -> Loop {
    return takes_extremes ? loops.maxima : loops.sums;
  });
  walk_targets(problem, loop, nullptr, takes_extremes,
               [&](Slice slice, Index first, Index rows, float* tile) {
                 for (Index i = 0; problem.reduce != kSum && i < rows; ++i) {
                   const Index degree = problem.by_target.degree(first + i);
                   float* row = tile + i * slice.width;
                   if (degree)
                     scale_row(row, slice.width, takes_extremes ? problem.sign() : 1.f / degree);
                   else
                     clear(row, slice.width);
                 }
                 out.write(slice, first, rows, tile);
                 if (extremes) extremes.write(slice, first, rows, tile);
               });
}

// shares = grad_out / how many edges reach the extreme.
void typed_edges_ties(const Call& call) {
  const Problem problem{call};
  const Columns extremes = problem.of_nodes("extremes"), grad_out = problem.of_nodes("grad_out");
  const Columns shares = problem.of_nodes("shares");
  shares.map(problem.team);
  const Loop loop =
      loop_for(problem.width, problem.adds, [](auto loops) -> Loop { return loops.ties; });
  walk_targets(problem, loop, &extremes, false,
               [&](Slice slice, Index first, Index rows, const float* ties) {
                 alignas(64) float tile[kBlockRows * kMostWidth];
                 grad_out.read(slice, first, rows, tile);
                 for (Index i = 0; i < rows; ++i) {
                   if (!problem.by_target.degree(first + i)) continue;
                   for (Index at = i * slice.width; at < (i + 1) * slice.width; at += kLanes)
                     store(tile + at, load(tile + at) / load(ties + at));
                 }
                 shares.write(slice, first, rows, tile);
               });
}

void typed_edges_backward(const Call& call) {
  const Problem problem{call};
  const Index E = problem.E, R = problem.R, width = problem.width;
  const Columns grad_out = problem.of_nodes("grad_out"), grad_x = problem.of_nodes("grad_x", true);
  const Columns extremes = problem.of_nodes("extremes", !problem.takes_extremes());
  const Columns grad_relation(call, "grad_relation", problem.B, R, problem.d, true);
  float* grad_edge_weight = call.optional_floats("grad_edge_weight", {E});
  grad_x.map(problem.team);
  const Loop loop = loop_for(width, problem.adds, [&](auto loops) -> Loop {
    using Chosen = decltype(loops);
    return problem.takes_extremes() ? &Chosen::template gradients<true>
                                    : &Chosen::template gradients<false>;
  });

  // The loop for the weights' gradient also takes the relation's.
  const bool has_tables = grad_relation || grad_edge_weight;
  const Index table_size = has_tables ? R * width : 0;
  // A few parts are worth their tables wherever those are smaller than the edges.
  const Index affordable =
      std::max(E / (kEdgesPerTableRow * R + 1), std::min<Index>(8, E / (4 * R + 1)));
  Pass pass(problem, problem.by_source, has_tables ? affordable : kWaveTasks);
  const Index parts = pass.parts.count();
  const Scratch<> tables(problem.wave_slices * parts * table_size);
  const Index weight_sums = grad_edge_weight ? problem.wave_slices * E : 0;
  const Scratch<> grad_weights(weight_sums);  // [slot, E], in the ordering's order
  clear(grad_weights, weight_sums);
  Packed incoming(problem, grad_out), packed_extremes(problem, extremes);
  const Columns* states = has_tables || problem.takes_extremes() ? &problem.x : nullptr;

  problem.for_waves([&](Wave wave) {
    pass.begin(wave);
    incoming.pack(wave, &problem.by_target, problem.reduce == kMean);
    packed_extremes.pack(wave);
    Walk walks[kMostWaveSlices];
    for (Index slot = 0; slot < wave.count; ++slot) {
      Walk& walk = walks[slot] = pass.walk_of(slot, incoming);
      walk.extremes = packed_extremes.table(slot);
      walk.wants_x = bool(grad_x);
      walk.grad_weights = grad_edge_weight ? grad_weights + slot * E : nullptr;
      if (!pass.keeps_zeros(slot)) continue;
      walk.nonzero = incoming.nonzero_if_sparse(slot);
      walk.skips_zero_states = !problem.adds && incoming.is_finite(slot);
    }
    const auto start = [&](Index slot, Index part) {
      Walk walk = walks[slot];
      if (has_tables) walk.grad_relation = tables + (slot * parts + part) * table_size;
      clear(walk.grad_relation, table_size);
      return walk;
    };
    pass.run(wave, loop, states, false, start,
             [&](Slice slice, Index first, Index rows, const float* tile) {
               if (grad_x) grad_x.write(slice, first, rows, tile);
             });

    if (!grad_relation) return;
    problem.for_blocks(wave, R, parts * width, [&](Index slot, Index first, Index rows) {
      float* total = tables + slot * parts * table_size + first * width;
      for (Index part = 1; part < parts; ++part)
        add_scaled(total, total + part * table_size, 1, rows * width);
      grad_relation.write(problem.slice(wave.first + slot), first, rows, total);
    });
  });

  if (!grad_edge_weight) return;
  problem.for_edges([&](Index e) {
    float total = 0;
    for (Index slot = 0; slot < problem.wave_slices; ++slot) total += grad_weights[slot * E + e];
    grad_edge_weight[problem.by_source.numbers[e]] = total;
  });
}

}  // namespace vrk::VRK_ISA
