from collections.abc import Container

from torch import Tensor

from ..pairwise.cpu import score, score_backward
from ..registry import Gradients
from . import Inputs

READS_BFLOAT16 = ("a", "b")


def allocate(inputs: Inputs) -> list[Tensor]:
    return [inputs.weight.new_empty(*inputs.a.shape[:2], inputs.b.shape[1])]


def forward(inputs: Inputs, out: Tensor) -> None:
    score(inputs.pairs(), out)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    found = score_backward(inputs.pairs(), grads[0], with_edges="edges" in needed)
    return found | {"a": found["source"], "b": found["target"]}
