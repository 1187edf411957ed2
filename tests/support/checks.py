"""Holds a backend to the float64 definition, by the rule in `vrkernels.bench.accuracy`."""

import torch

import vrkernels
from vrkernels.bench.accuracy import error_shares, results

from . import definitions

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def run(case):
    return {k: v.cpu() for k, v in results(getattr(vrkernels, case.operator), case).items()}


def on_reference(case):
    with vrkernels.use_backend("reference"):
        return run(case)


def assert_accurate(case, backend, dtype=torch.float32, transform=lambda case: case):
    """`transform` changes what the backend sees in a way that must not change the results."""
    case = case.to(dtype=dtype)
    exact = case.to(dtype=torch.float64)
    truth = results(getattr(definitions, case.operator), exact)
    if backend.name == "reference":  # it is the rule's own yardstick, so it is held in float64
        for name, found in run(transform(exact.to(backend.device))).items():
            scale = max(1.0, float(truth[name].norm()))
            torch.testing.assert_close(found, truth[name], rtol=0, atol=1e-9 * scale, msg=name)
        return
    shares = error_shares(run(transform(case.to(backend.device))), on_reference(case), truth)
    assert {name: share for name, share in shares.items() if share > 1} == {}


def assert_same_bits(found, expected):
    assert found.keys() == expected.keys()
    assert [name for name in expected if not torch.equal(found[name], expected[name])] == []


def scaled(case, factor):
    """The data, but not the weights, times `factor`."""
    data = {"x", "cond", "query", "key", "value", "source", "target", "edges", "logits", "a", "b"}
    changed = {k: v for k, v in case.leaves.items() if k in data}
    return case.with_arguments(**{k: (v.detach() * factor).requires_grad_() for k, v in changed.items()})


def strided(case):
    """The same values, reversed in memory order, with gaps, and at an odd offset."""

    def scatter(tensor):
        room = tensor.new_zeros(*reversed(tensor.shape), 3)
        return room[..., 1].permute(*reversed(range(tensor.dim()))).copy_(tensor)

    return case.map_tensors(scatter)


def assert_same_bits_whatever_the_memory(case):
    """Strides, the values of padding, and what new tensors happen to hold."""
    expected = run(case)
    torch.use_deterministic_algorithms(True, warn_only=True)  # fills new tensors with NaN
    try:
        assert_same_bits(run(strided(poisoned(case))), expected)
    finally:
        torch.use_deterministic_algorithms(False)


def _attention_padding(query, mask, **_):
    if mask is None:
        return {}
    pairs = mask if mask.dim() == 3 else mask[:, None]
    unused_keys = ~pairs.any(1)
    rows = {"query": ~pairs.any(2), "key": unused_keys, "value": unused_keys}
    if query.dim() == 4:
        rows = {name: where[:, None] for name, where in rows.items()}
    return {name: where[..., None] for name, where in rows.items()} | {
        "gate": unused_keys,
        "edges": ~pairs[..., None],
    }


def _graph_padding(mask=None, edge_mask=None, **_):
    holes = {}
    if mask is not None:
        holes["start"] = ~mask
        holes |= dict.fromkeys(("x", "factor"), ~mask[..., None])
        holes |= dict.fromkeys(("source", "target"), ~mask[:, None, :, None])
        both = mask[:, :, None] & mask[:, None]
        edge_mask = both if edge_mask is None else both & edge_mask
    if edge_mask is not None:
        holes |= {"logits": ~edge_mask[:, None], "edges": ~edge_mask[..., None]}
    return holes


def _replaced_loops(edge_index, self_loops, edges=None, **_):
    if edges is None or not self_loops:
        return {}
    is_loop = edge_index[0] == edge_index[1]
    return {"edges": torch.cat([is_loop, is_loop.new_zeros(len(edges) - len(is_loop))])[:, None]}


def poisoned(case):
    """NaN in all padding."""
    special = {"additive_attention": _attention_padding, "graph_attention": _replaced_loops}
    padding = special.get(case.operator, _graph_padding)
    holes = padding(**case.arguments)
    filled = {
        name: value.detach().masked_fill(holes[name], torch.nan).requires_grad_(value.requires_grad)
        for name, value in case.arguments.items()
        if name in holes and value is not None
    }
    return case.with_arguments(**filled)
