"""Replays whole training steps as CUDA graphs, so that Python launches one thing a step."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from accelerate.utils import recursively_apply
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ..core.errors import warn
from .loading import Parts

_WARM_UPS = 2  # steps of a shape that run as usual, which compiles kernels and makes the optimiser's state
_MOST_GRAPHS = 64


class CudaRecorder:
    """All that touches CUDA's graph interface. Its graphs share memory, as one runs at a time."""

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.pool = torch.cuda.graph_pool_handle()

    def warm_up(self, work: Callable[[], Tensor]) -> Tensor:
        """On the stream that will be captured, for which cuBLAS and autograd keep state."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            result = work()
        torch.cuda.current_stream().wait_stream(self.stream)
        return result

    def record(self, work: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """Runs nothing. Gives a function that does the work, and the tensor in which it leaves its result."""
        graph = torch.cuda.CUDAGraph()
        # Another thread pins batches meanwhile, which CUDA's default mode would count as an error.
        with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
            result = work()
        return graph.replay, result


class _Graph(NamedTuple):
    inputs: list[Any]  # the leaves that it reads at each replay
    replay: Callable[[], None]
    result: Tensor


class ReplayedSteps:
    """Keeps a graph for each shape of batch that recurs."""

    def __init__(self, step: Callable[[Parts], Tensor], recorder: CudaRecorder) -> None:
        self.step = step
        self.recorder = recorder
        self.graphs: dict[Hashable, _Graph] = {}
        self.occurrences = Counter[Hashable]()

    def __call__(self, parts: Parts, choices: Hashable) -> Tensor:
        """`choices` are those of `Training.enter`."""
        inputs = tree_leaves(parts)
        key = (choices, *(item.shape if isinstance(item, Tensor) else item for item in inputs))
        if key not in self.graphs:
            if len(self.graphs) == _MOST_GRAPHS:
                return self.step(parts)
            self.occurrences[key] += 1
            if self.occurrences[key] <= _WARM_UPS:
                return self.recorder.warm_up(lambda: self.step(parts))
            self.graphs[key] = self._record(parts)

        graph = self.graphs[key]
        for fixed, fresh in zip(graph.inputs, inputs, strict=True):
            if isinstance(fixed, Tensor):
                fixed.copy_(fresh)
        graph.replay()
        return graph.result.clone()  # the next replay overwrites it

    def _record(self, parts: Parts) -> _Graph:
        if len(self.graphs) + 1 == _MOST_GRAPHS:
            warn(f"batches have over {_MOST_GRAPHS} shapes, and further ones are not replayed; raise pad_to")
        fixed = recursively_apply(Tensor.clone, parts)
        replay, result = self.recorder.record(lambda: self.step(fixed))
        return _Graph(tree_leaves(fixed), replay, result)
