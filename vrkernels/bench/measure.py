"""Time, memory and launches of a callable."""

import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from .. import _native

Step = Callable[[], Any]
_ROUND_SECONDS = 0.005
_MOST_CALLS = 50
_SWAMPED_SECONDS = 0.2  # a shorter step gets an untimed call before each timing


def _synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def wall_time(step: Step, device: torch.device, calls: int = 1) -> tuple[float, float]:
    """Seconds a call: until the device has finished, and until the host has."""
    _synchronize(device)
    begin = time.perf_counter()
    for _ in range(calls):
        step()
    issued = time.perf_counter()
    _synchronize(device)
    return (time.perf_counter() - begin) / calls, (issued - begin) / calls


def interleaved(steps: Mapping[str, Step], device: torch.device, rounds: int) -> dict[str, dict[str, float]]:
    """Times the steps in turn, so that a busy moment costs them all alike."""
    for warm_up in steps.values():
        warm_up()
    # Quick steps repeat within a round, to rise above the cost of the clock and of synchronising.
    once = {name: wall_time(step, device)[0] for name, step in steps.items()}
    calls = {name: max(1, min(_MOST_CALLS, int(_ROUND_SECONDS / seconds))) for name, seconds in once.items()}

    def time_one(name: str) -> tuple[float, float]:
        # The C library may return one step's memory to the system during the next, which can take 10 ms.
        if device.type == "cpu" and once[name] < _SWAMPED_SECONDS:
            steps[name]()
        return wall_time(steps[name], device, calls[name])

    samples = [{name: time_one(name) for name in steps} for _ in range(rounds)]
    timings = {}
    for name in steps:
        total, host = zip(*(sample[name] for sample in samples), strict=True)
        timings[name] = {
            "ms": statistics.median(total) * 1e3,
            "min_ms": min(total) * 1e3,
            "max_ms": max(total) * 1e3,
            "host_us": statistics.median(host) * 1e6,
        }
    return timings


class Replay:
    """A step as a CUDA graph. Replaying it takes the GPU's time alone, with none of Python's."""

    def __init__(self, step: Step, device: torch.device) -> None:
        self.graph = torch.cuda.CUDAGraph()
        self.step = step  # the graph reads the memory of the step's tensors
        stream = torch.cuda.Stream(device)
        _synchronize(device)
        with torch.cuda.stream(stream):  # cuBLAS and autograd keep state for each stream
            step()
        with torch.cuda.device(device), torch.cuda.graph(self.graph, stream=stream):
            step()

    def __call__(self) -> None:
        self.graph.replay()


def _silence_profiler() -> None:
    """Kineto, PyTorch's profiler, logs each start and stop. It reads this setting on its first use."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # above its every level


def _take_scratch_peak() -> int:
    """The most bytes of scratch that the native kernels have held since the previous call."""
    return _native.cpu.take_scratch_peak() if _native.cpu else 0


def peak_bytes(step: Step, device: torch.device) -> int:
    """The most memory that `step` holds at once, beyond what existed before it.

    On the CPU, the peak of the native kernels' scratch is added to that of the tensors, as if
    the two came at the same moment.
    """
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        step()
        return torch.cuda.max_memory_allocated(device) - before
    _silence_profiler()
    _take_scratch_peak()  # which starts its count anew
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate((event.nbytes() for event in events), initial=0)) + _take_scratch_peak()


def saved_bytes(forward: Step, inputs: Iterable[Tensor]) -> int:
    """What autograd keeps for backward, beside the inputs."""
    storages = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward()
    for tensor in inputs:
        storages.pop(tensor.untyped_storage().data_ptr(), None)
    return sum(storage.nbytes() for storage in storages.values())


def gpu_activity(step: Step, device: torch.device) -> dict[str, float]:
    """How many kernels, copies and fills a call launches, and how long they keep the GPU busy."""
    _silence_profiler()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        wall_time(step, device)
    events = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    return {"launches": len(events), "busy_ms": sum(event.device_time for event in events) / 1e3}
