"""Whole training steps: forward, backward, clipping and AdamW."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch.utils.flop_counter import FlopCounterMode

from python_models.image.config import ImageConfig
from python_models.soft_paths import SoftPathConfig
from python_models.video.config import HcrnConfig
from vrkernels import use_backend
from vrkernels.bench.measure import Replay, Step

from .. import workloads
from ..workloads import Workload
from . import Bench, Rows

MODELS: dict[str, Callable[[], Workload]] = {
    "HCRN, released": partial(workloads.video, HcrnConfig(form="released", t=1)),
    "HCRN, thesis": partial(workloads.video, HcrnConfig()),
    "LOGNet, 14 objects": partial(workloads.image, ImageConfig()),
    "LOGNet, 100 objects": partial(workloads.image, ImageConfig(), B=16, N=100, S=20),
    "soft paths, 100 nodes": partial(workloads.soft_paths, SoftPathConfig(hidden=128), B=16),
}


def training_step(work: Workload, bench: Bench) -> Step:
    on_gpu = bench.device.type == "cuda"
    optimizer = torch.optim.AdamW(work.model.parameters(), 1e-5, fused=True, capturable=on_gpu)

    def step() -> None:
        is_narrow = bench.dtype != torch.float32
        # A CUDA graph must cast the weights at each replay, so there no cast is kept.
        with torch.autocast(bench.device.type, bench.dtype, enabled=is_narrow, cache_enabled=not on_gpu):
            loss = work.loss()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(work.model.parameters(), 8)
        optimizer.step()
        optimizer.zero_grad()

    return step


def gigaflops(work: Workload) -> float:
    """Of the products in forward plus backward. The counter sees into no fused kernel, nor a fused LSTM."""
    with (
        use_backend("reference"),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False) as counter,
    ):
        work.loss().backward()
    work.model.zero_grad()
    return counter.get_total_flops() / 1e9


def models(bench: Bench) -> Rows:
    """Each model on the fused kernels, and the very same model on the `reference` backend."""
    for name, build in MODELS.items():
        work = build()
        counted = gigaflops(work)
        step = training_step(work.to(bench.device), bench)
        steps = {"ours": step, "reference": use_backend("reference")(step)}
        row = {"gflop": counted} | bench.time_and_memory(steps)
        if bench.device.type == "cuda":
            row |= bench.time({f"{k}, replayed": Replay(each, bench.device) for k, each in steps.items()})
        yield name, row


def autocast(bench: Bench) -> Rows:
    """The same step under bfloat16 autocast, and in float32."""
    bench.require_bfloat16()
    for name in ("HCRN, released", "HCRN, thesis", "LOGNet, 14 objects"):
        work = MODELS[name]().to(bench.device)
        benches = {dtype: replace(bench, dtype=getattr(torch, dtype)) for dtype in ("bfloat16", "float32")}
        yield name, bench.time({dtype: training_step(work, each) for dtype, each in benches.items()})


def hcrn_levels(bench: Bench) -> Rows:
    """Three levels against two at 24 clips, as in the thesis's Table 5.7."""
    built = {
        f"{n} levels": workloads.video(HcrnConfig(levels=n), B=8, clips=24).to(bench.device) for n in (3, 2)
    }
    yield "training", bench.time({name: training_step(work, bench) for name, work in built.items()})
    for work in built.values():
        work.model.eval()
    yield "inference", bench.time({name: torch.no_grad()(work.loss) for name, work in built.items()})
