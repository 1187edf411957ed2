"""Checks one case, then measures it in each form."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..backends import choose_backend
from . import accuracy, measure
from .cases import Case
from .forms import FORMS, Operator, eager, ours
from .roofline import Roofline


def check(case: Case) -> tuple[str, float]:
    """Our least accurate result, and its error as a share of what is allowed."""
    if case.arguments.get("dropout_p"):
        case = case.with_arguments(seed=torch.tensor([1], device=case.arguments["x"].device))
    shares = accuracy.error_shares(
        accuracy.results(ours(case.operator), case),
        accuracy.results(eager(case.operator), case),
        accuracy.results(eager(case.operator), case.to(dtype=torch.float64)),
    )
    return max(shares.items(), key=lambda item: item[1])


def run_case(case: Case, forms: Sequence[str], rounds: int, roofline: Roofline) -> dict[str, Any]:
    leaves = list(case.leaves.values())
    device, (worst, share) = leaves[0].device, check(case)
    row: dict[str, Any] = {
        "operator": case.operator,
        "backend": choose_backend(case.operator, device, leaves[0].dtype),
        "correct": share <= 1,
        "worst_result": worst,
        "error_share": min(share, 1e9),
    }
    if not row["correct"]:
        return row

    def infer(operator: Operator) -> Tensor:
        with torch.no_grad():
            return operator(**case.arguments)

    def train(operator: Operator) -> None:
        torch.autograd.grad(operator(**case.arguments), leaves, cotangent)

    cotangent = torch.randn_like(infer(ours(case.operator)))
    operators = {name: FORMS[name](case.operator) for name in forms}
    measured: dict[str, dict[str, Any]] = {name: {} for name in forms}
    for label, step in (("forward", infer), ("training", train)):
        steps: dict[str, measure.Step] = {k: partial(step, f) for k, f in operators.items()}
        for warm_up in steps.values():
            warm_up()
        for name, timing in measure.interleaved(steps, device, rounds).items():
            measured[name][label] = timing
    tensors = [value for value in case.arguments.values() if isinstance(value, Tensor)]
    for name, operator in operators.items():
        found = measured[name]
        found["peak_bytes"] = measure.peak_bytes(partial(train, operator), device)
        found["saved_bytes"] = measure.saved_bytes(partial(operator, **case.arguments), tensors)
        if device.type == "cuda":
            found["training"] |= measure.gpu_activity(partial(train, operator), device)

    times = {name: found["training"]["ms"] for name, found in measured.items()}
    our_time = times.pop("ours")
    return row | {
        "forms": measured,
        "speedup": min(times.values()) / our_time,
        "roofline_share": roofline.floor_ms(case) / our_time,
    }
