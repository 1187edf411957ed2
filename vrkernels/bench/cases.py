"""Seeded operator calls at the papers' shapes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..backends import use_backend
from ..ops.sampler import sample_subsets


@dataclass(frozen=True)
class Case:
    operator: str
    arguments: dict[str, Any]
    flops: float = 0  # of the matrix products in forward plus backward
    hidden_units: float = 0  # pairwise activations in one pass

    @property
    def leaves(self) -> dict[str, Tensor]:
        return {k: v for k, v in self.arguments.items() if getattr(v, "requires_grad", False)}

    def with_arguments(self, **arguments: Any) -> "Case":
        return replace(self, arguments=self.arguments | arguments)

    def map_tensors(self, change: Callable[[Tensor], Tensor]) -> "Case":
        tensors = {k: v for k, v in self.arguments.items() if isinstance(v, Tensor)}
        changed = {k: change(v.detach()).requires_grad_(v.requires_grad) for k, v in tensors.items()}
        return self.with_arguments(**changed)

    def to(self, device: torch.device | str | None = None, dtype: torch.dtype | None = None) -> "Case":
        return self.map_tensors(lambda t: t.to(device, dtype if t.is_floating_point() else None))


def leaf(*shape: int, scale: float = 1.0) -> Tensor:
    return (torch.randn(shape) * scale).requires_grad_()


def ragged(batch: int, length: int) -> Tensor:
    return torch.arange(length) < torch.randint((length + 1) // 2, length + 1, (batch, 1))


def relation_case(
    B: int, clips: int, n: int, K: int, d: int, t: int,
    *, gated: bool = False, form: str = "additive", C: int = 1, shared: bool = False,
) -> Case:  # fmt: skip
    """Each clip has its own subsets; a `shared` condition serves all clips of a sample."""
    with use_backend("auto"):
        subsets = sample_subsets(n, range(n - 1, 1, -1), t, batch=clips)
    S, conds = n - 2, 1 if shared else clips
    fan_in = (1 + C * (2 if form == "multiplicative" else 1)) * d
    arguments = {"x": leaf(B, clips, n, K, d), "cond": leaf(B, conds, C, d), "subsets": subsets}
    for prefix in ("", "gate_") if gated else ("",):
        arguments[f"{prefix}weight"] = leaf(S, d, fan_in, scale=fan_in**-0.5)
        arguments[f"{prefix}bias"] = leaf(S, d, scale=0.1)
    flops = 6 * (1 + gated) * S * B * d * (clips * t * K * (fan_in - C * d) + conds * C * d)
    return Case("conditional_relation", {**arguments, "form": form}, flops)


def gcn_case(
    B: int, N: int, d: int, r: int, layers: int,
    *, dropout_p: float = 0.0, masked: bool = False, tied: bool = True,
) -> Case:  # fmt: skip
    stack, mask = () if tied else (layers,), ragged(B, N) if masked else None
    arguments = {
        "x": leaf(B, N, d),
        "factor": torch.randn(B, N, r).softmax(1).requires_grad_(),
        "w1": leaf(*stack, d, d, scale=d**-0.5),
        "b1": leaf(*stack, d, scale=0.1),
        "w2": leaf(*stack, d, d, scale=d**-0.5),
        "layers": layers,
        "dropout_p": dropout_p,
        "mask": mask,
    }
    nodes = B * N if mask is None else int(mask.sum())
    return Case("lowrank_gcn", arguments, 6 * layers * (nodes + B * r) * d * d)


def attention_case(B: int, N: int, S: int, h: int, *, masked: bool = False) -> Case:
    mask = ragged(B, S) if masked else None
    arguments = {
        "query": leaf(B, N, h),
        "key": leaf(B, S, h),
        "weight": leaf(h, scale=h**-0.5),
        "value": leaf(B, S, h),
        "gate": torch.rand(B, S).requires_grad_(),
        "mask": mask,
    }
    units = N * (B * S if mask is None else int(mask.sum())) * h
    return Case("additive_attention", arguments, 6 * units, units)


def path_case(
    B: int, N: int, T: int, h: int,
    *, E: int = 0, masked: bool = False, sparse: bool = False, **options: Any,
) -> Case:  # fmt: skip
    mask = ragged(B, N) if masked else None
    arguments = {
        "start": torch.randn(B, N).softmax(1).requires_grad_(),
        "source": leaf(B, T - 1, N, h),
        "target": leaf(B, T - 1, N, h),
        "weight": leaf(T - 1, h, scale=h**-0.5),
        "bias": leaf(T - 1),
        "mask": mask,
        "edge_mask": torch.rand(B, N, N) < 0.4 if sparse else None,
    }
    if E:
        arguments |= {"edges": torch.randn(B, N, N, E), "edge_weight": leaf(T - 1, h, E, scale=0.3)}
    units = (B * N * N if mask is None else int(mask.sum(1).square().sum())) * (T - 1) * h
    return Case("soft_path", arguments | options, 4 * units * E, units)


CASES: dict[str, Callable[[], Case]] = {
    "crn-clip": lambda: relation_case(32, 8, 16, 1, 512, 1),
    "crn-clip-gated": lambda: relation_case(32, 8, 14, 1, 512, 1, gated=True, shared=True),
    "crn-video": lambda: relation_case(32, 1, 8, 12, 512, 2, form="multiplicative"),
    "gcn-clevr": lambda: gcn_case(64, 14, 512, 1, 8, dropout_p=0.15),
    "gcn-gqa": lambda: gcn_case(32, 100, 512, 1, 8, dropout_p=0.15),
    "gcn-vqa": lambda: gcn_case(64, 36, 512, 4, 4, dropout_p=0.15, masked=True, tied=False),
    "binding-clevr": lambda: attention_case(64, 14, 30, 512, masked=True),
    "binding-gqa": lambda: attention_case(32, 100, 20, 512),
    "path-clevr": lambda: path_case(256, 10, 4, 128, E=9, masked=True, activation="relu"),
    "path-gqa": lambda: path_case(32, 100, 4, 128),
}


def build_case(name: str) -> Case:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return CASES[name]()
