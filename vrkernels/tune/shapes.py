"""The calls that are measured: for each operator, some batch sizes at each of some widths."""

from typing import Any, NamedTuple

Settings = dict[str, Any]


class Grid(NamedTuple):
    """Each list begins with the papers' size."""

    batch_name: str
    batches: list[int]
    width_name: str
    widths: list[int]
    others: Settings
    variants: tuple[Settings, ...] = ()  # options that compile other code, which tuned tiles must also suit


GRIDS = {
    "conditional_relation": Grid(
        "B", [128, 2], "d", [512, 16], {}, ({"form": "multiplicative", "gated": True, "K": 3, "t": 2},)
    ),
    "lowrank_gcn": Grid(
        "B", [32, 1], "d", [512, 16], {"dropout_p": 0.15}, ({"r": 4}, {"r": 16, "masked": True})
    ),
    "additive_attention": Grid(
        "B", [32, 1], "h", [512, 16], {"masked": True}, ({"S": 70, "density": 0.5, "gated": True},)
    ),
    "graph_attention": Grid(
        "E", [20_000, 300], "C", [32, 4], {"N": 2_000, "H": 4}, ({"F": 9, "dropout_p": 0.25},)
    ),
    "pair_scores": Grid("B", [32, 1], "h", [128, 16], {"N": 36, "S": 36}, ({"E": 9, "activation": "relu"},)),
    "soft_path": Grid(
        "B", [256, 1], "h", [128, 16], {"N": 10, "E": 9, "masked": True}, ({"E": 0}, {"E": 64, "N": 70})
    ),
    "propagate": Grid("B", [64, 1], "N", [30, 10, 100, 400], {}),
    "propagate_sparse": Grid("edges", [10**5, 10**3], "T", [4], {"nodes": 10**3}),
    "propagate_relations": Grid(
        "facts",
        [20_000, 300],
        "d",
        [32, 1],
        {"N": 2_000},
        ({"d": None}, {"reduce": "max", "weighted": True}, {"reduce": "mean", "message": "add"}),
    ),
    "word_walk": Grid("B", [128, 1], "N", [10, 100], {"masked": True}),
    "subset_pool": Grid("B", [32, 1], "d", [512, 16], {}, ({"reduce": "max"},)),
    "sample_subsets": Grid("batch", [8], "n", [16], {}),
}
_GPU_FACTOR = 8  # a GPU is also tried on a batch this many times the papers'


def shapes_of(operator: str, on_gpu: bool) -> list[Settings]:
    """The most usual first, as time may run out."""
    grid = GRIDS[operator]
    batches = [*grid.batches, _GPU_FACTOR * grid.batches[0]] if on_gpu else grid.batches
    return [
        {grid.batch_name: batch, grid.width_name: width, **grid.others}
        for width in grid.widths
        for batch in batches
    ]


def trial_shapes(operator: str) -> list[Settings]:
    """Small calls, at each width and in each variant, on which tuned tiles must be right."""
    grid = GRIDS[operator]
    small = [{grid.batch_name: min(grid.batches), grid.width_name: w, **grid.others} for w in grid.widths]
    return [*small, *(small[0] | variant for variant in grid.variants)]
