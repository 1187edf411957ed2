"""The fused operators at the papers' sizes."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest.mock import patch

import torch

from vrkernels import _native
from vrkernels.bench import forms, measure, runner
from vrkernels.bench.cases import CASES, Case, build_case, seeded
from vrkernels.bench.primitive_cases import word_walk_case
from vrkernels.bench.roofline import Roofline

from ..literal import LITERAL
from . import Bench, Rows

# The cases on knowledge graphs have a suite of their own.
PAPER_CASES = [name for name in CASES if not name.startswith(("kg-", "gat-"))]
_BATCHED = (
    "x",
    "cond",
    "factor",
    "query",
    "key",
    "value",
    "gate",
    "start",
    "source",
    "target",
    "edges",
    "mask",
)


def training_step(case: Case, form: forms.Form = forms.ours) -> measure.Step:
    return runner.training_steps({"": form(case.operator)}, case)[""]


def first_samples(case: Case, count: int) -> Case:
    given = {name: tensor for name in _BATCHED if (tensor := case.arguments.get(name)) is not None}
    return case.with_arguments(**{name: tensor[:count] for name, tensor in given.items()}).to()


def operators(bench: Bench) -> Rows:
    """Every form, from the literal one to ours."""
    for name in PAPER_CASES:
        case = build_case(name).to(bench.device, bench.dtype)
        literal: dict[str, forms.Form] = {"literal": LITERAL.__getitem__} if case.operator in LITERAL else {}
        roofline = Roofline.measure(bench.device, bench.dtype)  # anew, as a shared machine's rate drifts
        row = runner.run_case(case, forms.FORMS | literal, bench.rounds, roofline)
        yield name, row | {"peak_gflops": roofline.gflops}


def word_walk(bench: Bench) -> Rows:
    """A batch of CLEVR's questions. None of the tuned form's tricks applies to a walk."""
    case = seeded(partial(word_walk_case, B=128, S=24, N=10, R=8, masked=True)).to(bench.device, bench.dtype)
    operators = {name: forms.FORMS[name](case.operator) for name in ("ours", "eager", "compiled")}
    yield "128 questions of 24 words, 10 nodes", bench.time_and_memory(runner.training_steps(operators, case))


def single_sample(bench: Bench) -> Rows:
    """Batch 1, without gradients or dropout."""
    for name in PAPER_CASES:
        case = first_samples(build_case(name), 1).to(bench.device, bench.dtype)
        case = case.with_arguments(dropout_p=0.0) if "dropout_p" in case.arguments else case
        steps = {k: runner.inference_step(forms.FORMS[k](case.operator), case) for k in ("ours", "eager")}
        yield name, bench.time(steps)


def _with_threads(count: int, step: measure.Step) -> None:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    step()
    torch.set_num_threads(before)


def cpu_settings(bench: Bench) -> Rows:
    """Our training step as it comes, then with one thing changed."""
    for name in PAPER_CASES if bench.device.type == "cpu" else ():
        case = build_case(name)
        step = training_step(case)
        steps: dict[str, measure.Step] = {"default": step, "one thread": partial(_with_threads, 1, step)}
        if "avx2" in _native.instruction_sets:
            steps["avx2"] = patch.dict(os.environ, VRKERNELS_ISA="avx2")(step)
        yield name, bench.time(steps | {"bfloat16": training_step(case.to(dtype=torch.bfloat16))})


def bfloat16(bench: Bench) -> Rows:
    """The cases that products dominate."""
    bench.require_bfloat16()
    for name in PAPER_CASES:
        case = build_case(name).to(bench.device, torch.bfloat16)
        if case.operator in ("conditional_relation", "lowrank_gcn"):
            operators = {form: forms.FORMS[form](case.operator) for form in ("ours", "eager", "compiled")}
            yield name, bench.time(runner.training_steps(operators, case))


def _first_call(name: str, form: forms.Form, bench: Bench) -> dict[str, float]:
    case = build_case(name).to(bench.device, bench.dtype)

    def step() -> None:
        form(case.operator)(**case.arguments).sum().backward()

    return {"ms": 1e3 * measure.wall_time(step, bench.device)[0]}


def first_call(bench: Bench) -> Rows:
    """One training step in a new process, with empty compiler caches."""
    for name in ("gcn-clevr", "path-gqa"):
        row = {}
        for form in ("ours", "eager", "compiled"):
            with (
                tempfile.TemporaryDirectory() as cache,
                patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=cache, TRITON_CACHE_DIR=cache),
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
            ):
                row[form] = process.submit(_first_call, name, forms.FORMS[form], bench).result()
        yield name, row
