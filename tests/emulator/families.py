"""The calls that go through the emulator. A new operator or kernel joins with a line in `FAMILIES`.

A family keeps its widths and options, and so its compiled kernels. It goes through lengths, alignments
and extreme values in one process, so a wrongly cached kernel meets a call that it does not suit.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from tests.support.cases import ATTENTION, EMPTY, LARGE, scores, sparse_attention, typed_edges
from tests.support.checks import scaled
from vrkernels.bench import accuracy, cases, primitive_cases

NORMS = ["softmax", "sigmoid", "noisy_or"]


class Family(NamedTuple):
    build: Callable[[int], cases.Case]  # from a length
    lengths: tuple[int, ...] = (1, 16, 17, 45, 3)  # the second also meets the extreme values
    thorough_only: bool = False  # each family compiles for seconds, so the tests leave these out


def _batch(length):
    return 1 if length == 1 else 3


def relation(width, **options):
    def build(length):
        clips = _batch(length)
        objects = min(length, 19)
        rows = 1 + length // 16
        draws = 1 + length // 17
        return cases.relation_case(_batch(length), clips, objects, rows, width, draws, **options)

    return build


def gcn(width, rank, **options):
    return lambda length: cases.gcn_case(_batch(length), length, width, rank, min(length, 2), **options)


def attention(width, **options):
    def build(length):
        keys = length + 2 if length > 16 else length
        return cases.attention_case(_batch(length), length, keys, width, **options)

    return build


def graph_attention(heads, channels, **options):
    return lambda length: sparse_attention(
        length + 1, length, 5 * length, heads, channels, hubs=0.5, **options
    )


def pairs(width, **options):
    return lambda length: scores(_batch(length), length, length + 2, width, **options)


def path(width, **options):
    def build(length):
        norms = NORMS[:length]
        return cases.path_case(_batch(length), length, 1 + len(norms), width, norm=norms, **options)

    return build


def walk(**options):
    def build(length):
        norms = ["softmax"] * 15 + NORMS if length == 3 else NORMS  # so many steps take two launches
        return primitive_cases.propagate_case(_batch(length), length, 1 + len(norms), norm=norms, **options)

    return build


def sparse_walk(length):
    case = primitive_cases.sparse_case(length, length * (1 + length // 2), 4, shuffled=True, norm=NORMS)
    return case.with_arguments(start=torch.randn(length).softmax(0).requires_grad_())


def typed(width, message, reduce, **options):
    """The longest call has hubs of several chunks, and types of more than one."""

    def build(length):
        edges = length * (1 + length // 3)
        return typed_edges(
            _batch(length), length, edges, min(length, 2), width, message, reduce, hubs=0.3, **options
        )

    return build


def word_walk(**options):
    def build(length):
        steps = min(length, 7)
        relations = min(length, 5)
        return primitive_cases.word_walk_case(_batch(length), steps, length, relations, **options)

    return build


def pool(width, reduce):
    def build(length):
        case = primitive_cases.pool_case(_batch(length), length, width, _batch(length), reduce=reduce)
        return case.with_arguments(x=case.arguments["x"].detach().round().requires_grad_())  # maxima tie

    return build


def gather(width):
    return lambda length: primitive_cases.gather_case(_batch(length), length, width, _batch(length))


def sampler(length):
    sizes = (1, length // 2 + 1, length)
    return primitive_cases.sampler_case(length, length, _batch(length), sizes=sizes)


GATV2 = {"H": 2, "density": 0.6, "activation": "leaky_relu", "dropout_p": 0.25, "return_weights": True}
ONE_TILE = (1, 16, 9, 3)
EACH_GRAPH_SIZE = (1, 16, 17, 45, 140, 3)  # propagation has kernels for each range
FAMILIES = {
    "conditional_relation": [
        Family(relation(144, gated=True, form="multiplicative", C=2, shared=True)),
        Family(relation(128), thorough_only=True),
        Family(relation(135, e=141, gated=True), thorough_only=True),
        Family(relation(1, form="multiplicative"), thorough_only=True),
    ],
    "lowrank_gcn": [
        Family(gcn(144, 2, dropout_p=0.25, masked=True, tied=False), (1, 16, 17, 520, 3)),
        Family(gcn(128, 1), thorough_only=True),
        Family(gcn(139, 5, dropout_p=0.15, masked=True), thorough_only=True),
        Family(gcn(1, 1), thorough_only=True),
    ],
    "additive_attention": [
        Family(attention(144, masked=True)),
        Family(attention(19, d=11, gated=False, **GATV2)),
        Family(attention(128, activation="relu", gated=False), thorough_only=True),
        Family(attention(64, **GATV2), thorough_only=True),
        Family(attention(1), thorough_only=True),
    ],
    "soft_path": [
        Family(path(80, E=9, masked=True, density=0.7), (*ONE_TILE, 19)),
        Family(path(128), thorough_only=True),
        Family(path(135, E=18, activation="relu"), (19, 17), thorough_only=True),
        Family(path(64, E=80, masked=True), ONE_TILE, thorough_only=True),
        Family(path(1, E=1), ONE_TILE, thorough_only=True),
    ],
    "propagate": [
        Family(walk(masked=True, density=0.7), EACH_GRAPH_SIZE),
        Family(walk(), EACH_GRAPH_SIZE, thorough_only=True),
    ],
    "graph_attention": [
        Family(graph_attention(3, 24, F=5, p=0.25), (1, 16, 45)),
        Family(graph_attention(8, 8, loops=False, weights=False), thorough_only=True),
        Family(graph_attention(1, 135, F=18), thorough_only=True),
    ],
    "pair_scores": [Family(pairs(24), (1, 17)), Family(pairs(135, E=9), (1, 17), thorough_only=True)],
    "propagate_sparse": [Family(sparse_walk)],
    "propagate_relations": [
        Family(typed(24, "multiply", "max")),
        Family(typed(None, "add", "mean", weighted=False, shared=True)),
        Family(typed(64, "multiply", "sum", weighted=False), thorough_only=True),
        Family(typed(None, "multiply", "sum"), thorough_only=True),
        Family(typed(1, "add", "min", shared=True), thorough_only=True),
    ],
    "word_walk": [
        Family(word_walk(masked=True), (1, 16, 45, 3)),
        Family(word_walk(), (1, 16, 17, 100, 3), thorough_only=True),
    ],
    "subset_pool": [
        Family(pool(272, "max")),
        Family(pool(19, "mean")),
        Family(pool(1, "sum"), thorough_only=True),
    ],
    "subset_gather": [Family(gather(19), (1, 16, 17, 3))],
    "sample_subsets": [Family(sampler, (1, 16, 17, 80, 3))],
}


def _with_holes(case):
    """Masks get gaps anywhere, and in a third sample keep nothing. Edge features get a gradient."""
    for name, tensor in case.tensors.items():
        if tensor.dtype == torch.bool and len(tensor) > 1:
            tensor &= torch.rand(tensor.shape) < 0.8
            tensor[2:3] = False
        if name == "edges":
            tensor.requires_grad_()
    return accuracy.with_fixed_dropout(case)


def call_of(family, length):
    return _with_holes(family.build(length))


def _misaligned(tensor):
    """The same values, one element into their storage."""
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


def _with_lowest_rows(logits):
    is_dense = logits.dim() > 2
    lowest = torch.rand(*logits.shape[:-1], 1) < 0.3 if is_dense else torch.rand(logits.shape) < 0.8
    return logits.masked_fill(lowest, -math.inf)


def _extremes(case, dtype):
    """Values at which approximate instructions saturate or flush."""

    def changed(name, change):
        return case.with_arguments(**{name: change(case.leaves[name].detach()).requires_grad_()})

    if case.operator not in ("word_walk", "sample_subsets"):
        # The relation's gradients grow with the cube of its data, and would outgrow float16.
        factor = 10 if (case.operator, dtype) == ("conditional_relation", torch.float16) else 100
        yield f"{factor} times larger", scaled(case, factor)
        yield "1000 times smaller", scaled(case, 1 / 1000)
    for name in case.leaves.keys() & {"start", "filters"}:
        yield "masses of 1e-30", changed(name, lambda masses: masses * 1e-30)
    if "logits" in case.leaves:
        yield "rows of -inf", changed("logits", _with_lowest_rows)


def _calls_of_family(family, dtype, misaligns):
    for length in family.lengths:
        yield f"length {length}", call_of(family, length).to(dtype=dtype)
    case = call_of(family, family.lengths[1])
    if misaligns:
        yield "misaligned", case.to(dtype=dtype).map_tensors(_misaligned)
    for name, extreme in _extremes(case, dtype):
        yield name, extreme.to(dtype=dtype)


def calls(operator, dtype, thorough=False):
    """Each call of the operator's families, with a name. `thorough` adds the other tests' awkward ones."""
    for number, family in enumerate(FAMILIES[operator]):
        if family.thorough_only and not thorough:
            continue
        torch.manual_seed(number)
        misaligns = thorough or (number == 0 and dtype == torch.bfloat16)  # it compiles every kernel again
        for name, case in _calls_of_family(family, dtype, misaligns):
            yield f"family {number}, {name}", case
    for name, build in (ATTENTION | LARGE | EMPTY).items() if thorough else ():
        case = cases.seeded(build)
        if case.operator == operator:
            yield name, case.to(dtype=dtype)
