"""Puts extreme values into a case, and holds a backend to the definition there."""

import torch

from vrkernels.bench.accuracy import results

from . import definitions
from .checks import run

LOWEST = torch.finfo(torch.float32).min


def _filled(case, name, where, value):
    tensor = case.arguments[name]
    changed = tensor.detach().masked_fill(where, value).requires_grad_(tensor.requires_grad)
    return case.with_arguments(**{name: changed})


def low_logits(case, value):
    """Whole rows of `value` and, where the caller makes the logits, single ones too."""
    if case.operator == "soft_path":
        steps = len(case.arguments["bias"])
        return _filled(case, "bias", torch.arange(steps) == steps // 2, value)
    logits = case.arguments["logits"]
    if case.operator == "propagate":
        rows = torch.rand(*logits.shape[:-1], 1) < 0.3
    else:
        rows = (torch.rand(len(logits), len(case.arguments["start"])) < 0.3)[
            :, case.arguments["edge_index"][0]
        ]
    return _filled(case, "logits", rows | (torch.rand(logits.shape) < 0.2), value)


def with_mass(case, mass, offset=0.0):
    """`offset` moves the logits of the softmax steps, whose exponentials are then far from one."""
    norms = case.arguments["norm"]
    if mass > 1:  # noisy-or is for probabilities
        norms = ["sigmoid" if norm == "noisy_or" else norm for norm in norms]
    changed = {"start": case.arguments["start"].detach() * mass}
    if "logits" in case.arguments:
        offsets = torch.tensor([offset * (norm == "softmax") for norm in norms])
        logits = case.arguments["logits"].detach().clamp(-4, 4)
        changed["logits"] = logits + offsets.view(-1, *[1] * (logits.dim() // 2))
    return case.with_arguments(norm=norms, **{name: x.requires_grad_() for name, x in changed.items()})


def infinite(case, name):
    """Some first features of `name` are infinite, of either sign, and saturate a tanh."""
    if case.arguments.get(name) is None:
        return case
    shape = case.arguments[name].shape
    draw = torch.rand(shape).masked_fill(torch.arange(shape[-1]) > 0, 0.5)
    case = _filled(_filled(case, name, draw < 0.15, -torch.inf), name, draw > 0.85, torch.inf)
    return case.with_arguments(activation="tanh")


def low_objects(case, value):
    """So many that some subsets hold nothing else."""
    where = torch.rand(case.arguments["x"].shape) < 0.7
    return _filled(case, "x", where, value).with_arguments(reduce="max")


_LOW = {"minus-infinity": -torch.inf, "lowest": LOWEST}
_WALKS = {name: lambda case, low=low: low_logits(case, low) for name, low in _LOW.items()} | {
    "tiny-mass": lambda case: with_mass(case, 1e-30, offset=15),
    "huge-mass": lambda case: with_mass(case, 1e31, offset=-15),
}
# For each operator, the changes that take one of its cases to an extreme.
EXTREMES = {
    "propagate": _WALKS,
    "propagate_sparse": _WALKS,
    "soft_path": _WALKS | {f"infinite-{n}": lambda case, n=n: infinite(case, n) for n in ("edges", "source")},
    "additive_attention": {f"infinite-{n}": lambda case, n=n: infinite(case, n) for n in ("query", "key")},
    "subset_pool": {name: lambda case, low=low: low_objects(case, low) for name, low in _LOW.items()},
}


def assert_agrees(case, backend):
    """In float32, the reference too, and relative to each result's own size however small that is.

    The usual rule would pass any error that the reference shares.
    """
    truth = results(getattr(definitions, case.operator), case.to(dtype=torch.float64))
    found = run(case.to(backend.device))
    mass = float(case.arguments["start"].detach().abs().max()) if "start" in case.arguments else 1.0
    for name, exact in truth.items():
        ours = found[name].double()
        if name == "gradient of edge_weight":  # an infinite feature times a slope of zero
            ours = ours.masked_fill(exact.isnan(), torch.nan)
        else:
            assert not exact.isnan().any(), f"the definition's {name} is no test"
        # Some gradients cancel to nothing, and keep the rounding of their terms.
        term = 1.0 if name == "gradient of start" else mass
        largest = float(exact.abs().nan_to_num(0, posinf=0).max()) if exact.numel() else 0.0
        tolerance = 0 if case.operator == "subset_pool" else 2e-5 * (largest + term)
        torch.testing.assert_close(
            ours,
            exact,
            rtol=2e-5,
            atol=tolerance,
            equal_nan=True,
            msg=lambda text, name=name: f"{name}: {text}",
        )
