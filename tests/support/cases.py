"""Small calls of every operator: fixed ones, and strategies for property tests."""

import torch
from hypothesis import strategies as st

from vrkernels import RelationGraph
from vrkernels.bench.cases import Case, gcn_case, leaf, path_case, relation_case

NORMS = ("softmax", "sigmoid", "noisy_or")
MESSAGES = ("multiply", "add")
REDUCTIONS = ("sum", "mean", "max", "min")


def holes(*shape):
    """A mask with gaps anywhere, and with several samples, one that keeps nothing."""
    mask = torch.rand(shape) < 0.7
    mask[2:3] = False
    return mask


def any_subsets(n, *shape):
    """Ragged rows, some of them empty."""
    members = torch.rand(*shape[:-1], n).argsort(-1)[..., : shape[-1]].sort(-1).values
    sizes = torch.randint(members.shape[-1] + 1, (*shape[:-1], 1))
    return members.masked_fill(torch.arange(members.shape[-1]) >= sizes, -1).int()


def pool(B, n, features, tables, S, t, k, reduce):
    x = (torch.randn(B, n, *features) * 2).round().div(2).requires_grad_()  # so that maxima tie
    return Case("subset_pool", {"x": x, "subsets": any_subsets(n, tables, S, t, k), "reduce": reduce})


def gather(B, n, features, tables, t, k):
    subsets = torch.randint(-1, n, (tables, t, k))
    return Case("subset_gather", {"x": leaf(B, n, *features), "subsets": subsets})


def relation(lead, cond_lead, subsets_lead, n, K, d, e, S, t, C, form, gated):
    fan_in = (1 + C * (2 if form == "multiplicative" else 1)) * d
    arguments = {"x": leaf(*lead, n, K, d), "cond": leaf(*cond_lead, C, d), "form": form}
    for prefix in ("", "gate_")[: 1 + gated]:
        arguments[f"{prefix}weight"] = leaf(S, e, fan_in, scale=max(fan_in, 1) ** -0.5)
        arguments[f"{prefix}bias"] = leaf(S, e, scale=0.1)
    return Case("conditional_relation", {**arguments, "subsets": any_subsets(n, *subsets_lead, S, t, n)})


def gcn(B, N, d, r, layers, p=0.0, masked=False, tied=True):
    case = gcn_case(B, N, d, r, layers, dropout_p=p, tied=tied)
    seed = torch.randint(2**62, (1,)) if p else None
    return case.with_arguments(mask=holes(B, N) if masked else None, seed=seed)


def pair_holes(B, N, S, density):
    """A mask of pairs, in which the last query has no key and the last key has no query."""
    mask = torch.rand(B, N, S) < density
    mask[2:3] = False
    mask[:, max(N - 1, 1) :] = False
    mask[:, :, max(S - 1, 1) :] = False
    return mask


def banded(B, N, S, reach):
    """A mask of pairs that leaves whole tiles empty."""
    return ((torch.arange(N)[:, None] - torch.arange(S)).abs() <= reach).repeat(B, 1, 1)


def attention(
    B, N, S, h, d, masked=False, gated=True, weights=True,
    heads=None, density=None, activation="tanh", slope=0.2, p=0.0, E=0,
):  # fmt: skip
    """A `density` asks for a mask of pairs, in place of one of keys."""
    H = () if heads is None else (heads,)
    arguments = {
        "query": leaf(B, *H, N, h),
        "key": leaf(B, *H, S, h),
        "weight": leaf(*H, h, scale=max(h, 1) ** -0.5),
        "value": leaf(B, *H, S, d),
        "gate": torch.rand(B, S).requires_grad_() if gated else None,
        "mask": holes(B, S) if masked else None,
        "activation": activation,
        "negative_slope": slope,
        "dropout_p": p,
        "seed": torch.randint(2**62, (1,)) if p else None,
        "return_weights": weights,
    }
    if E:
        arguments |= {"edges": leaf(B, N, S, E), "edge_weight": leaf(*H, h, E, scale=0.3)}
    if density is not None:
        arguments["mask"] = pair_holes(B, N, S, density)
    return Case("additive_attention", arguments)


def graph_attention(B, N, S, h, d, heads, **changes):
    """Attention with the options of GATv2."""
    options = {"heads": heads, "density": 0.5, "activation": "leaky_relu", "p": 0.25}
    return attention(B, N, S, h, d, **options | changes)


def path(B, N, h, norms, E=0, masked=False, sparse=False, activation="tanh"):
    case = path_case(B, N, len(norms) + 1, h, E=E, sparse=sparse, norm=list(norms), activation=activation)
    if E:
        case.arguments["edges"].requires_grad_()
    return case.with_arguments(mask=holes(B, N) if masked else None)


def walk(B, N, norms, masked=False, sparse=False):
    arguments = path(B, N, 1, norms, masked=masked, sparse=sparse).arguments
    kept = {name: arguments[name] for name in ("start", "mask", "edge_mask", "norm")}
    return Case("propagate", {**kept, "logits": leaf(B, len(norms), N, N)})


def sparse_walk(nodes, edges, norms):
    arguments = {
        "start": torch.randn(nodes).softmax(0).requires_grad_(),
        "edge_index": torch.randint(max(nodes, 1), (2, edges)),
        "logits": (torch.randn(len(norms), edges) - (edges / max(nodes, 1) > 20) * 4).requires_grad_(),
    }
    return Case("propagate_sparse", {**arguments, "norm": list(norms)})


def typed_graph(N, E, R, hubs=0.0):
    """The last node gets no edge. A share `hubs` of the edges ends at node 0, and as many leave node 1."""
    source, target = torch.randint(max(N, 1), (E,)), torch.randint(max(N - 1, 1), (E,))
    source[torch.rand(E) < hubs] = min(1, N - 1)
    target[torch.rand(E) < hubs] = 0
    return RelationGraph(torch.stack([source, target]), torch.randint(max(R, 1), (E,)), N, R)


def typed_edges(B, N, E, R, d=None, message="multiply", reduce="sum", weighted=True, shared=False, hubs=0.0):
    """Without `d`, the states are a mass."""

    def values(*shape):
        # Extremes then tie often, and in float32 just where they do in float64.
        drawn = (torch.randn(shape) * 2).round() / 2 if reduce in ("max", "min") else torch.randn(shape)
        return drawn.requires_grad_()

    width = () if d is None else (d,)
    arguments = {
        "x": values(B, N, *width),
        "relation": values(1 if shared else B, R, *width),
        "graph": typed_graph(N, E, R, hubs),
        "edge_weight": values(E) if weighted else None,
    }
    return Case("propagate_relations", {**arguments, "message": message, "reduce": reduce})


def edge_list(S, N, E, hubs=0.0):
    """The last target gets no edge. A share `hubs` of the edges ends at node 0, and as many leave node 1."""
    source, target = torch.randint(max(S, 1), (E,)), torch.randint(max(N - 1, 1), (E,))
    source[torch.rand(E) < hubs] = min(1, S - 1)
    target[torch.rand(E) < hubs] = 0
    return torch.stack([source, target])


def sparse_attention(
    S, N, E, H, C, F=None, loops=True, p=0.0, weights=True, biased=True, slope=0.2, hubs=0.0
):
    arguments = {
        "source": leaf(S, H, C),
        "target": leaf(N, H, C),
        "weight": leaf(H, C, scale=max(C, 1) ** -0.5),
        "edge_index": edge_list(S, N, E, hubs),
        "bias": leaf(H, C) if biased else None,
        "seed": torch.randint(2**62, (1,)) if p else None,
    }
    if F is not None:
        arguments |= {"edges": leaf(E + loops * min(S, N), F), "edge_weight": leaf(H, C, F, scale=0.3)}
    options = {"self_loops": loops, "negative_slope": slope, "dropout_p": p, "return_weights": weights}
    return Case("graph_attention", arguments | options)


def scores(B, N, S, h, E=0, activation="tanh"):
    arguments = {"a": leaf(B, N, h), "b": leaf(B, S, h), "weight": leaf(h, scale=max(h, 1) ** -0.5)}
    if E:
        arguments |= {"edges": leaf(B, N, S, E), "edge_weight": leaf(h, E, scale=0.3)}
    return Case("pair_scores", {**arguments, "activation": activation})


# One call of each operator with all its options in use. Sample 0 has real data at index 0.
TYPICAL = {
    "subset_pool": lambda: pool(3, 5, (2, 9), 3, 2, 3, 4, "mean"),
    "subset_gather": lambda: gather(3, 5, (19,), 1, 4, 3),
    "conditional_relation": lambda: relation_case(
        3, 2, 4, 2, 20, 2, gated=True, form="multiplicative", C=2, shared=True
    ),
    "lowrank_gcn": lambda: gcn(3, 7, 20, 2, 2, 0.25, masked=True, tied=False),
    "additive_attention": lambda: attention(3, 5, 7, 20, 11, masked=True),
    "soft_path": lambda: path(3, 6, 20, NORMS, E=3, masked=True, sparse=True),
    "propagate": lambda: walk(3, 7, NORMS, masked=True, sparse=True),
    "propagate_sparse": lambda: sparse_walk(12, 50, NORMS),
    "propagate_relations": lambda: typed_edges(3, 7, 30, 4, 5, reduce="mean"),
    "graph_attention": lambda: sparse_attention(7, 9, 30, 3, 5, F=2, p=0.25),
    "pair_scores": lambda: scores(3, 5, 7, 20, E=3),
}
# For tests that repeat a call many times.
SMALL = {
    **TYPICAL,
    "subset_pool": lambda: pool(2, 3, (4,), 1, 2, 2, 2, "max"),
    "subset_gather": lambda: gather(2, 3, (4,), 2, 2, 2),
    "conditional_relation": lambda: relation_case(2, 1, 3, 1, 4, 1, gated=True),
    "lowrank_gcn": lambda: gcn(2, 3, 4, 1, 1, 0.25, masked=True),
    "additive_attention": lambda: attention(2, 2, 3, 4, 5, masked=True),
    "soft_path": lambda: path(2, 2, 4, NORMS[:1], E=3, masked=True),
    "propagate_relations": lambda: typed_edges(2, 4, 9, 2, 3, reduce="max"),
    "graph_attention": lambda: sparse_attention(3, 4, 9, 2, 3, F=2, p=0.25),
    "pair_scores": lambda: scores(2, 2, 3, 4, E=2),
}
# The options of additive_attention that TYPICAL leaves out: each alone, then all together.
ATTENTION = {
    "heads": lambda: attention(3, 5, 7, 20, 11, masked=True, heads=2),
    "pair-mask": lambda: attention(3, 5, 7, 20, 11, density=0.5),
    "relu": lambda: attention(3, 5, 7, 20, 11, activation="relu", weights=False),
    "leaky-relu": lambda: attention(3, 5, 7, 20, 11, activation="leaky_relu", slope=1.5),
    "dropout": lambda: attention(3, 5, 19, 20, 11, masked=True, p=0.25),
    "edges": lambda: attention(3, 5, 7, 20, 11, masked=True, E=3),
    "graph-edges": lambda: graph_attention(3, 5, 7, 20, 11, 2, E=3),
    "graph": lambda: graph_attention(3, 5, 7, 20, 11, 2),
}
# Sizes past one tile of every kernel, and not a multiple of any.
LARGE = {
    "pool-max": lambda: pool(1, 21, (300,), 1, 4, 5, 19, "max"),
    "pool-sum": lambda: pool(2, 4, (3,), 2, 7, 3, 3, "sum"),
    "relation": lambda: relation((5,), (5,), (1,), 18, 7, 135, 141, 2, 9, 1, "additive", True),
    "relation-stages": lambda: relation((3,), (3,), (), 4, 60, 3, 150, 7, 1, 1, "additive", True),
    "relation-folded": lambda: relation((4, 2), (2,), (), 3, 19, 70, 9, 1, 2, 2, "multiplicative", True),
    "gcn": lambda: gcn(1, 70, 139, 1, 2, 0.15, masked=True),
    "gcn-high-rank": lambda: gcn(2, 9, 24, 19, 3, tied=False),
    "attention": lambda: attention(1, 37, 41, 135, 150, masked=True),
    "attention-graph": lambda: graph_attention(1, 37, 41, 135, 70, 2, density=0.3),
    "attention-band": lambda: attention(1, 70, 75, 9, 5).with_arguments(mask=banded(1, 70, 75, 3)),
    "path": lambda: path(1, 19, 135, NORMS[::2], E=18, activation="relu"),
    "walk": lambda: walk(2, 70, NORMS[::-1], masked=True),
    "long-walk": lambda: walk(2, 3, ("softmax",) * 14 + NORMS[::2] * 10),
    "sparse-walk": lambda: sparse_walk(70, 1500, NORMS),
    "typed-edges": lambda: typed_edges(2, 19, 300, 3, 41, hubs=0.5),
    "typed-mass": lambda: typed_edges(67, 9, 150, 2, None, "add", "min", shared=True, hubs=0.6),
    "sparse-attention": lambda: sparse_attention(6, 5, 130, 9, 8, F=17, p=0.25, hubs=0.6),
    "sparse-attention-wide": lambda: sparse_attention(5, 7, 70, 1, 75, loops=False),
    "scores": lambda: scores(1, 19, 21, 135, activation="leaky_relu"),
}
EMPTY = {
    "pool-batch": lambda: pool(0, 3, (4,), 1, 2, 2, 2, "mean"),
    "pool-width": lambda: pool(2, 3, (4,), 1, 2, 2, 0, "max"),
    "pool-rows": lambda: pool(2, 3, (4,), 2, 0, 2, 2, "sum"),
    "relation-batch": lambda: relation((0,), (0,), (), 3, 2, 4, 5, 2, 2, 1, "additive", True),
    "relation-clips": lambda: relation((2, 0), (2, 1), (0,), 3, 2, 4, 5, 2, 2, 1, "additive", False),
    "relation-draws": lambda: relation((2,), (2,), (), 3, 2, 4, 5, 2, 0, 1, "multiplicative", False),
    "relation-rows": lambda: relation((2,), (2,), (), 3, 0, 4, 5, 2, 2, 1, "additive", False),
    "relation-sizes": lambda: relation((2,), (2,), (), 3, 7, 4, 5, 0, 2, 1, "multiplicative", True),
    "gcn-batch": lambda: gcn(0, 3, 4, 1, 2, masked=True),
    "gcn-nodes": lambda: gcn(2, 0, 4, 1, 2),
    "gcn-rank": lambda: gcn(2, 3, 4, 0, 2),
    "attention-batch": lambda: attention(0, 3, 4, 5, 6, masked=True),
    "attention-queries": lambda: attention(2, 0, 4, 5, 6),
    "attention-keys": lambda: attention(2, 3, 0, 5, 6),
    "attention-values": lambda: attention(2, 3, 4, 5, 0),
    "attention-units": lambda: attention(2, 3, 4, 0, 6),
    "attention-heads": lambda: graph_attention(2, 3, 4, 5, 6, 0),
    "attention-graph-queries": lambda: graph_attention(2, 0, 4, 5, 6, 2),
    "attention-graph-keys": lambda: graph_attention(2, 3, 0, 5, 6, 2),
    "attention-edges": lambda: graph_attention(2, 3, 4, 5, 6, 2, density=0.0),
    "path-batch": lambda: path(0, 3, 4, NORMS, E=2),
    "path-nodes": lambda: path(2, 0, 4, NORMS),
    "path-steps": lambda: path(2, 3, 4, (), E=2, masked=True),
    "walk-steps": lambda: walk(2, 3, (), masked=True),
    "walk-nodes": lambda: walk(2, 0, NORMS),
    "sparse-edges": lambda: sparse_walk(4, 0, NORMS),
    "sparse-nodes": lambda: sparse_walk(0, 0, NORMS),
    "sparse-steps": lambda: sparse_walk(4, 6, ()),
    "typed-batch": lambda: typed_edges(0, 3, 5, 2, 4, shared=True),
    "typed-mass-batch": lambda: typed_edges(0, 3, 5, 2, reduce="max"),
    "typed-width": lambda: typed_edges(2, 3, 5, 2, 0, reduce="min"),
    "typed-no-edges": lambda: typed_edges(2, 3, 0, 2, 4, reduce="max"),
    "typed-nodes": lambda: typed_edges(2, 0, 0, 2, 4, reduce="mean"),
    "typed-relations": lambda: typed_edges(2, 3, 0, 0),
    "sparse-attention-edges": lambda: sparse_attention(3, 4, 0, 2, 5, F=2, loops=False),
    "sparse-attention-nodes": lambda: sparse_attention(0, 0, 0, 2, 5, F=2, p=0.5),
    "sparse-attention-sources": lambda: sparse_attention(0, 3, 0, 2, 5),
    "sparse-attention-heads": lambda: sparse_attention(3, 4, 6, 0, 5, F=2),
    "sparse-attention-channels": lambda: sparse_attention(3, 4, 6, 2, 0, F=2),
    "sparse-attention-features": lambda: sparse_attention(3, 4, 6, 2, 5, F=0),
    "scores-batch": lambda: scores(0, 3, 4, 5, E=2),
    "scores-rows": lambda: scores(2, 0, 4, 5),
    "scores-columns": lambda: scores(2, 3, 0, 5),
    "scores-units": lambda: scores(2, 3, 4, 0),
}

_few, _some, _wide, _flag = st.integers(1, 3), st.integers(1, 9), st.integers(1, 40), st.booleans()
_norms = st.lists(st.sampled_from(NORMS), min_size=1, max_size=3)
_features = st.lists(_some, max_size=2)


@st.composite
def _relations(draw):
    lead = draw(st.lists(_few, max_size=3))

    def broadcastable():
        return [size if draw(_flag) else 1 for size in lead][draw(st.integers(0, len(lead))) :]

    sizes = [draw(s) for s in (_some, _few, _wide, _wide, _few, _few, st.integers(0, 2))]
    form = draw(st.sampled_from(["additive", "multiplicative"]))
    return relation, (lead, broadcastable(), broadcastable(), *sizes, form, draw(_flag))


def _calls(build, *arguments):
    return st.tuples(st.just(build), st.tuples(*arguments))


def _with_tables(build):
    return lambda B, n, features, shared, *rest: build(B, n, features, 1 if shared else B, *rest)


_reduce, _activation = st.sampled_from(["mean", "sum", "max"]), st.sampled_from(["tanh", "relu"])
_dropout = st.sampled_from([0.0, 0.15, 0.5, 1.0])
_attention_options = (
    st.none() | _few,  # heads
    st.sampled_from([None, 0.2, 0.8]),  # the density of a mask of pairs
    st.sampled_from(["tanh", "relu", "leaky_relu"]),
    st.sampled_from([0.2, 0.0, -0.5, 3.0]),
    _dropout,
    st.sampled_from([0, 0, 1, 5]),  # edge features
)
_graph_attention_options = (
    _some,  # heads
    st.sampled_from([1, 3, 8, 16, 21]),  # channels
    st.none() | _few,  # edge features
    _flag,
    _dropout,
    _flag,
    _flag,
    st.sampled_from([0.2, 0.0, -0.5, 3.0]),
)
_typed_edge_options = (st.sampled_from(MESSAGES), st.sampled_from(REDUCTIONS), _flag, _flag)
# Each draws (builder, arguments).
ARBITRARY = {
    "subset_pool": _calls(_with_tables(pool), _few, _some, _features, _flag, _few, _few, _some, _reduce),
    "subset_gather": _calls(_with_tables(gather), _few, _some, _features, _flag, _few, _some),
    "conditional_relation": _relations(),
    "lowrank_gcn": _calls(gcn, _few, _some, _wide, _few, _few, _dropout, _flag, _flag),
    "additive_attention": _calls(
        attention, _few, _some, st.integers(1, 19), _wide, _wide, *[_flag] * 3, *_attention_options
    ),
    "soft_path": _calls(path, _few, _some, _wide, _norms, st.integers(0, 5), _flag, _flag, _activation),
    "propagate": _calls(walk, _few, _wide, _norms, _flag, _flag),
    "graph_attention": _calls(sparse_attention, _some, _some, st.integers(0, 90), *_graph_attention_options),
    "pair_scores": _calls(scores, _few, _some, _some, _wide, st.integers(0, 5), _activation),
    "propagate_sparse": _calls(sparse_walk, _wide, st.integers(0, 300), _norms),
    "propagate_relations": _calls(
        typed_edges, _some, _some, st.integers(0, 60), _few, st.none() | _wide, *_typed_edge_options
    ),
}
