import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Pairs


def score(pairs: Pairs, scores: Tensor, packed: bool = False) -> None:
    """With `packed`, each row begins with its unmasked pairs, which saves scattering and gathering them."""
    run_cpu("pair_scores_forward", **pairs._asdict(), scores=scores, packed=packed)


def score_backward(
    pairs: Pairs, grad_scores: Tensor, with_edges: bool = False, packed: bool = False
) -> Gradients:
    names = ("source", "target", "weight") + (() if pairs.edges is None else ("edge_weight",))
    found: Gradients = {name: torch.empty_like(getattr(pairs, name)) for name in names}
    if pairs.edges is not None and with_edges:
        # Threads share samples. Where those are few, they also share two runs of steps.
        samples, steps = pairs.source.shape[:2]
        runs = 2 if samples < 4 and steps > 1 else 1
        found["edges"] = pairs.weight.new_zeros(runs, *pairs.edges.shape)
    buffers = {f"grad_{name}": grad for name, grad in found.items()}
    run_cpu("pair_scores_backward", **pairs._asdict(), **buffers, grad_scores=grad_scores, packed=packed)
    if "edges" in found:
        found["edges"] = found["edges"].sum(0) if runs > 1 else found["edges"][0]
    return found
