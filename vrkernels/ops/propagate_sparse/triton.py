"""Edges are sorted once by source and once by target, so that a node sums its own, without atomics.

Each of the two orderings lists the edges' numbers, and then where each node's edges begin in that list.
`propagate/triton` derives the gradients.
"""

from collections.abc import Container

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..gpu.functions import (
    INFINITY,
    LOWEST,
    product_down,
    product_of_others,
    program,
    read,
    sigmoid,
    softmax_scale,
    softmax_update,
    span,
    union_down,
)
from ..gpu.launch import Block, Kernel, Length, Pointer, constexpr
from ..propagate import NORMS
from ..registry import Gradients
from . import Inputs, cpu


@triton.jit
def _segments(ordering: Pointer, nodes: Block, edges: Block, NODES: constexpr) -> tuple[Block, Block, Block]:
    """This program's nodes, where their edges begin, and how many they have."""
    node = span(program() * NODES, NODES)
    begin = tl.load(ordering + edges + node, node < nodes, other=0)
    return node, begin, tl.load(ordering + edges + node + 1, node < nodes, other=0) - begin


@triton.jit
def _edges(
    ordering: Pointer, logits: Pointer, begin: Block, degree: Block, first: Block, EDGES: constexpr
) -> tuple[Block, Block, Block]:
    """A tile `[nodes, EDGES]`: which exist, their numbers, and their logits or -inf."""
    place = span(first, EDGES)
    real = place < degree[:, None]
    edge = tl.load(ordering + begin[:, None] + place, real, other=0)
    return real, edge, tl.where(real, read(logits + edge, real), -INFINITY)


@Kernel
def sparse_normalize(
    by_source: Pointer, logits: Pointer, statistics: Pointer,
    nodes: Length, edges: Length, step: Length, NODES: constexpr, EDGES: constexpr,
) -> None:  # fmt: skip
    """A program finds the maximum and the softmax's scale of some nodes' outgoing edges, at one step.

    Grid: (nodes / NODES).
    by_source: [edges + nodes + 1]. logits: [steps, edges]. statistics: [steps, nodes, 2].
    """
    node, begin, degree = _segments(by_source, nodes, edges, NODES)
    logits += tl.cast(step, tl.int64) * edges
    top = tl.full([NODES], LOWEST, tl.float32)
    total = tl.zeros([NODES], tl.float32)
    for first in range(0, tl.max(degree, 0), EDGES):
        _real, _edge, logit = _edges(by_source, logits, begin, degree, first, EDGES)
        top, total = softmax_update(top, total, logit)
    statistics += 2 * (tl.cast(step, tl.int64) * nodes + node)
    tl.store(statistics, top, node < nodes)
    tl.store(statistics + 1, softmax_scale(total), node < nodes)


@Kernel
def sparse_forward(
    ordering: Pointer, edge_index: Pointer, logits: Pointer, path: Pointer, statistics: Pointer,
    nodes: Length, edges: Length, step: Length, NORM: constexpr, NODES: constexpr, EDGES: constexpr,
) -> None:  # fmt: skip
    """A program gathers what arrives at some nodes in one step.

    Grid: (nodes / NODES).
    ordering: [2, edges + nodes + 1], by source and by target. edge_index: [2, edges]. logits: [steps, edges].
    path: [steps + 1, nodes]. statistics: [steps, nodes, 2]; a softmax reads its normalisers there, and
    a noisy-or writes its product of non-zero factors and the number of the others.
    """
    by_target = ordering + edges + nodes + 1
    mass_offset = tl.cast(step, tl.int64) * nodes
    node, begin, degree = _segments(by_target, nodes, edges, NODES)
    logits += tl.cast(step, tl.int64) * edges
    total = tl.zeros([NODES, EDGES], tl.float32)
    factors = tl.full([NODES, EDGES], 1.0, tl.float32)
    zeros = tl.zeros([NODES], tl.float32)
    for first in range(0, tl.max(degree, 0), EDGES):
        real, edge, logit = _edges(by_target, logits, begin, degree, first, EDGES)
        source = mass_offset + tl.load(edge_index + edge, real, other=0)
        if NORM == "softmax":
            p = tl.exp(logit - read(statistics + 2 * source, real)) * read(statistics + 2 * source + 1, real)
        else:
            p = sigmoid(logit)
        sent = read(path + source, real) * p
        if NORM == "noisy_or":
            total += sent * (1 - total)
            factors *= tl.where(sent == 1, 1.0, 1 - sent)
            zeros += tl.sum((sent == 1).to(tl.float32), 1)
        else:
            total += sent
    if NORM == "noisy_or":
        product = product_down(tl.trans(factors))
        tl.store(statistics + 2 * (mass_offset + node), product, node < nodes)
        tl.store(statistics + 2 * (mass_offset + node) + 1, zeros, node < nodes)
        arrived = union_down(tl.trans(total))
    else:
        arrived = tl.sum(total, 1)
    tl.store(path + mass_offset + nodes + node, arrived, node < nodes)


@Kernel
def sparse_backward(
    by_source: Pointer, edge_index: Pointer, logits: Pointer, path: Pointer, statistics: Pointer,
    grad_mass: Pointer, grad_logits: Pointer,
    nodes: Length, edges: Length, step: Length, NORM: constexpr, NODES: constexpr, EDGES: constexpr,
) -> None:  # fmt: skip
    """A program gives some nodes' outgoing edges their gradient, and adds what returns to `grad_mass[step]`.

    Grid: (nodes / NODES). by_source: [edges + nodes + 1]. The next four pointers are `sparse_forward`'s.
    grad_mass: [steps + 1, nodes]. grad_logits: [steps, edges].
    """
    node, begin, degree = _segments(by_source, nodes, edges, NODES)
    mass_offset = tl.cast(step, tl.int64) * nodes
    logits_offset = tl.cast(step, tl.int64) * edges
    targets = edge_index + edges
    arriving = grad_mass + mass_offset + nodes
    statistics = statistics + 2 * mass_offset
    mass = read(path + mass_offset + node, node < nodes)[:, None]
    to_mass = tl.zeros([NODES], tl.float32)
    if NORM == "softmax":
        top = read(statistics + 2 * node, node < nodes)[:, None]
        scale = read(statistics + 2 * node + 1, node < nodes)[:, None]
        for first in range(0, tl.max(degree, 0), EDGES):
            real, edge, logit = _edges(by_source, logits + logits_offset, begin, degree, first, EDGES)
            grad = read(arriving + tl.load(targets + edge, real, other=0), real)
            to_mass += tl.sum(tl.exp(logit - top) * scale * grad, 1)
    for first in range(0, tl.max(degree, 0), EDGES):
        real, edge, logit = _edges(by_source, logits + logits_offset, begin, degree, first, EDGES)
        target = tl.load(targets + edge, real, other=0).to(tl.int64)
        grad = read(arriving + target, real)
        if NORM == "softmax":
            grad = mass * tl.exp(logit - top) * scale * (grad - to_mass[:, None])
        else:
            p = sigmoid(logit)
            grad *= p
            if NORM == "noisy_or":
                grad *= product_of_others(
                    1 - mass * p, read(statistics + 2 * target, real), read(statistics + 2 * target + 1, real)
                )
            to_mass += tl.sum(tl.where(real, grad, 0.0), 1)
            grad *= mass * (1 - p)
        tl.store(grad_logits + logits_offset + edge, grad, real)
    to_mass += read(grad_mass + mass_offset + node, node < nodes)
    tl.debug_barrier()  # threads may hold copies of one element
    tl.store(grad_mass + mass_offset + node, to_mass, node < nodes)


def allocate(inputs: Inputs) -> list[Tensor]:
    return cpu.allocate(inputs, ordering=inputs.logits.shape[1] + inputs.start.shape[0] + 1)


def _sort(edge_index: Tensor, nodes: int, ordering: Tensor) -> None:
    """Fills both orderings. An edge out of range sorts after every node's, and so is never read."""
    real = ((edge_index >= 0) & (edge_index < nodes)).all(0)
    keys, order = edge_index.masked_fill(~real, nodes).sort(stable=True)
    bounds = torch.arange(nodes + 1, dtype=keys.dtype, device=keys.device).repeat(2, 1)
    ordering[:, : order.shape[1]] = order
    ordering[:, order.shape[1] :] = torch.searchsorted(keys, bounds)


def forward(inputs: Inputs, out: Tensor, path: Tensor, statistics: Tensor, ordering: Tensor) -> None:
    nodes = len(inputs.start)
    normalize = sparse_normalize.on(out)
    run = sparse_forward.on(out)
    shared = {
        "logits": inputs.logits,
        "statistics": statistics,
        "nodes": nodes,
        "edges": inputs.logits.shape[1],
    }
    _sort(inputs.edge_index, nodes, ordering)
    path[0] = inputs.start
    statistics.zero_()
    for step, norm in enumerate(inputs.norms):
        if NORMS[norm] == "softmax":
            normalize(normalize.blocks(nodes, "NODES"), **shared, by_source=ordering, step=step)
        run(
            run.blocks(nodes, "NODES"), **shared, ordering=ordering, edge_index=inputs.edge_index,
            path=path, step=step, NORM=NORMS[norm],
        )  # fmt: skip
    out.copy_(path)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    path, statistics, ordering = saved
    nodes = len(inputs.start)
    run = sparse_backward.on(inputs.start)
    grad_mass = grads[0].to(torch.float32, copy=True)
    grad_logits = torch.zeros_like(inputs.logits)
    for step, norm in reversed(list(enumerate(inputs.norms))):
        run(
            run.blocks(nodes, "NODES"), by_source=ordering, edge_index=inputs.edge_index,
            logits=inputs.logits, path=path, statistics=statistics, grad_mass=grad_mass,
            grad_logits=grad_logits, nodes=nodes, edges=inputs.logits.shape[1], step=step,
            NORM=NORMS[norm],
        )  # fmt: skip
    return {"start": grad_mass[0], "logits": grad_logits}
