"""Checks and times one call on every backend, and picks the one that `auto` will take."""

import torch

from ..backends import WITH_CUDA_KERNELS, BackendError, backend_problem, use_backend
from ..backends.measured import wrong_backends
from ..backends.shipped import SIZES
from ..bench import forms, measure, runner
from ..bench.cases import Case
from ..profiles import WRONG, Timing

_ROUNDS = 5


def kernels_of(operator: str) -> str:
    """The operator under which its timings are stored."""
    return "subset_pool" if operator == "subset_gather" else operator


def backends_for(operator: str, device: torch.device, dtype: torch.dtype) -> list[str]:
    """Those that can start here. The interpreter is for tests, and is no candidate."""
    on_gpu = ["triton", "cuda"] if operator in WITH_CUDA_KERNELS else ["triton"]
    fused = on_gpu if device.type == "cuda" else ["cpu"]
    return ["reference", *(name for name in fused if backend_problem(name, device, dtype) is None)]


def problem_of(backend: str, case: Case) -> str | None:
    """Why it must not be chosen, if so."""
    try:
        with use_backend(backend):
            worst, share = runner.check(case)
    except BackendError as error:
        return f"fails: {error}"
    return None if share <= 1 else f"{WRONG}: {worst} has {share:.3g} times the allowed error"


def _step_on(backend: str, case: Case) -> measure.Step:
    """Through the public function, so that the reference too pays for the argument checks."""
    with use_backend(backend):
        step = runner.training_steps({backend: forms.ours(case.operator)}, case)[backend]

    def forced_step() -> None:
        with use_backend(backend):
            step()

    return forced_step


def time_backends(case: Case, shape: str) -> Timing:
    backends = backends_for(case.operator, case.device, case.dtype)
    problems = {name: problem for name in backends[1:] if (problem := problem_of(name, case))}
    steps = {name: _step_on(name, case) for name in backends if name not in problems}
    ms = {name: found["ms"] for name, found in measure.interleaved(steps, case.device, _ROUNDS).items()}
    with use_backend("reference"):
        sizes = runner.choice_for(case).sizes
    items, width, *others = SIZES[kernels_of(case.operator)]
    return Timing(
        shape=shape,
        items=sizes[items],
        width=sizes[width],
        other_sizes={name: sizes[name] for name in others},
        ms=ms,
        problems=problems,
        backend=min(ms, key=ms.__getitem__),
    )


def distrust_wrong_backends(timings: list[Timing]) -> None:
    """A backend that is wrong on one of an operator's shapes is chosen for none."""
    wrong = wrong_backends(timings)
    for timing in timings:
        trusted = {name: ms for name, ms in timing["ms"].items() if name not in wrong}
        timing["backend"] = min(trusted, key=trusted.__getitem__)
