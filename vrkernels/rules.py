"""Which backends `auto` prefers for which calls: as measured on this device, or else as shipped."""

import itertools
import math
from typing import NamedTuple

import torch

from . import _native, profiles

WITH_CUDA_KERNELS = ("sample_subsets", "propagate")
_BOUND_BY_PRODUCTS = ("conditional_relation", "lowrank_gcn", "dense")


class Rule(NamedTuple):
    """A call follows the first rule whose limits it is within. The last rule has none."""

    backends: tuple[str, ...]  # the first that can run is taken, or else the reference
    reason: str
    most_width: int | None = None
    most_items: int | None = None


_CPU = (Rule(("cpu",), "the default on a CPU"),)
_CPU_PRODUCTS = (Rule((), "PyTorch's products are the faster ones for this CPU and dtype"),)
# For the kernels that vectorise along a row: from how many narrow rows on PyTorch's products win.
_MOST_NARROW_ROWS = {"conditional_relation": 2048, "lowrank_gcn": 1024}
_GPU = (Rule(("triton",), "the default on a GPU"),)
_GPU_BY_OPERATOR = {
    "sample_subsets": (Rule(("cuda", "triton"), "the default on a GPU"),),
    "propagate": (
        Rule(("cuda", "triton"), "a graph of up to 32 nodes fits one warp", most_width=32),
        Rule(("triton",), "a graph of up to 256 nodes suits one program", most_width=256),
        Rule((), "a larger graph needs more than the one program that it would get"),
    ),
    "word_walk": (
        Rule(("triton",), "a graph of up to 128 nodes suits one program", most_width=128),
        Rule((), "a larger graph needs more than the one program that it would get"),
    ),
}
_measured: dict[tuple[str, torch.device, torch.dtype], tuple[profiles.Profile, tuple[Rule, ...]]] = {}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def cpu_multiplies(dtype: torch.dtype) -> bool:
    """In a 16-bit dtype that the chip does not multiply, PyTorch's products are slow."""
    return dtype == torch.float32 or dtype_name(dtype) in _native.features


def _widest_narrow_row(dtype: torch.dtype) -> int:
    if dtype == torch.bfloat16 and "amx" in _native.features:
        return 32  # a tile's depth
    return 16 if cpu_multiplies(dtype) else 2


def _torch_multiplies_faster(dtype: torch.dtype) -> bool:
    """Our CPU products need AVX2, and are untimed on Arm.

    In 16 bits they need bfloat16, and AMX or an AMD chip: Intel's vectors multiply it slowly.
    """
    instruction_set = _native.instruction_set()
    name = dtype_name(dtype)
    has_fast_bfloat16 = instruction_set == "avx512" and bool({"amd", "amx"} & _native.features)
    ours_are_narrow = name == "bfloat16" and has_fast_bfloat16
    return instruction_set in ("baseline", "neon") or (name in _native.features and not ours_are_narrow)


def _on_cpu(operator: str, dtype: torch.dtype) -> tuple[Rule, ...]:
    if operator in _BOUND_BY_PRODUCTS and _torch_multiplies_faster(dtype):
        return _CPU_PRODUCTS
    if operator not in _MOST_NARROW_ROWS:
        return _CPU
    narrow = _widest_narrow_row(dtype)
    return (
        _CPU[0]._replace(most_width=narrow, most_items=_MOST_NARROW_ROWS[operator]),
        Rule((), "many rows that hardly fill a vector suit PyTorch's products", most_width=narrow),
        *_CPU,
    )


def _midpoints(sizes: list[int]) -> list[int | None]:
    """For ascending sizes, the largest value that is nearest to each, by ratio."""
    return [*(math.isqrt(low * high) for low, high in itertools.pairwise(sizes)), None]


def _reason(timing: profiles.Timing) -> str:
    times = [f"{backend} {ms:.3g} ms" for backend, ms in timing["ms"].items()]
    problems = [f"{backend} {problem}" for backend, problem in timing["problems"].items()]
    return f"tuned at {timing['shape']}: {', '.join(times + problems)}"


def from_timings(timings: list[profiles.Timing]) -> tuple[Rule, ...]:
    """A call follows the timing of the nearest width and, among those, of the nearest number of items."""
    rules = []
    widths = sorted({timing["width"] for timing in timings})
    for width, most_width in zip(widths, _midpoints(widths), strict=True):
        alike = sorted((t for t in timings if t["width"] == width), key=lambda t: t["items"])
        for timing, most_items in zip(alike, _midpoints([t["items"] for t in alike]), strict=True):
            rules.append(Rule((timing["backend"],), _reason(timing), most_width, most_items))
    if len({rule.backends for rule in rules}) == 1:  # without limits, torch.compile guards on no size
        return (Rule(rules[0].backends, f"tuned: the best at all {len(rules)} measured shapes"),)
    return tuple(rules)


def _tuned(operator: str, device: torch.device, dtype: torch.dtype) -> tuple[Rule, ...]:
    profile, _ = profiles.load(device)
    timings = profile.timings.get(operator, {}).get(dtype_name(dtype)) if profile.timings else None
    if not timings:
        return ()
    known = _measured.get((operator, device, dtype))
    if known is None or known[0] is not profile:
        known = _measured[operator, device, dtype] = profile, from_timings(timings)
    return known[1]


def rules_for(operator: str, device: torch.device, dtype: torch.dtype) -> tuple[Rule, ...]:
    if device.type == "cpu":
        return _tuned(operator, device, dtype) or _on_cpu(operator, dtype)
    is_real = device.type == "cuda" and torch.cuda.is_available()  # fake tensors name absent GPUs
    return (_tuned(operator, device, dtype) if is_real else ()) or _GPU_BY_OPERATOR.get(operator, _GPU)
