"""Checks one case, then measures it in each form."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from ..backends import Choice, explain_backend
from . import accuracy, measure
from .cases import Case
from .forms import FORMS, Form, Operator, eager, ours
from .roofline import Roofline


def check(case: Case) -> tuple[str, float]:
    """Our least accurate result, and its error as a share of what is allowed."""
    case = accuracy.with_fixed_dropout(case)
    shares = accuracy.error_shares(
        accuracy.results(ours(case.operator), case),
        accuracy.results(eager(case.operator), case),
        accuracy.results(eager(case.operator), case.to(dtype=torch.float64)),
    )
    return max(shares.items(), key=lambda item: item[1])


def inference_step(operator: Operator, case: Case) -> measure.Step:
    return torch.no_grad()(partial(operator, **case.arguments))


def training_steps(operators: Mapping[str, Operator], case: Case) -> dict[str, measure.Step]:
    """Forward plus backward, with one incoming gradient for all. The sampler has only a forward."""
    leaves = list(case.leaves.values())
    if not leaves:
        return {name: inference_step(operator, case) for name, operator in operators.items()}
    returned = inference_step(ours(case.operator), case)()
    cotangents = [torch.randn_like(out) for out in (returned if isinstance(returned, tuple) else [returned])]

    def train(operator: Operator) -> None:
        torch.autograd.grad(operator(**case.arguments), leaves, cotangents)

    return {name: partial(train, operator) for name, operator in operators.items()}


def choice_for(case: Case) -> Choice:
    """The backend that this call takes, and why."""
    return explain_backend(case.operator, **case.arguments)


def _speedup(measured: Mapping[str, Mapping[str, Any]], label: str) -> float:
    """Over the fastest other form."""
    times = {name: found[label]["ms"] for name, found in measured.items() if label in found}
    our_time = times.pop("ours")
    return min(times.values()) / our_time


def run_case(case: Case, forms: Mapping[str, Form], rounds: int, roofline: Roofline) -> dict[str, Any]:
    """One row of a report. A wrong kernel is not timed."""
    device = case.device
    worst, share = check(case)
    row: dict[str, Any] = {
        "operator": case.operator,
        "backend": choice_for(case).backend,
        "correct": share <= 1,
        "worst_result": worst,
        "error_share": min(share, 1e9),  # JSON has no infinity
    }
    if not row["correct"]:
        return row

    operators = {name: form(case.operator) for name, form in forms.items()}
    training = training_steps(operators, case)
    forward = {name: inference_step(operator, case) for name, operator in operators.items()}
    measured: dict[str, dict[str, Any]] = {name: {} for name in forms}
    for label, steps in (("forward", forward), ("training", training)):
        for name, timing in measure.interleaved(steps, device, rounds).items():
            measured[name][label] = timing
    tensors = case.tensors.values()
    for name, operator in operators.items():
        found = measured[name]
        found["peak_bytes"] = measure.peak_bytes(training[name], device)
        found["saved_bytes"] = measure.saved_bytes(partial(operator, **case.arguments), tensors)
        if device.type == "cuda":
            found["training"] |= measure.gpu_activity(training[name], device)

    row |= {"forms": measured, "speedup": _speedup(measured, "training")}
    if device.type != "cuda":
        return row | {"roofline_share": roofline.share(case, measured["ours"]["training"]["ms"])}

    # The literal forms read their subsets on the host, and so cannot be captured.
    replays = {name: measure.Replay(step, device) for name, step in training.items() if name in FORMS}
    for name, timing in measure.interleaved(replays, device, rounds).items():
        measured[name]["replayed"] = timing
    return row | {
        "replayed_speedup": _speedup(measured, "replayed"),
        "roofline_share": roofline.share(case, measured["ours"]["replayed"]["ms"]),
    }
