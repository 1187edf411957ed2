"""Finds races and stray addresses in Triton kernels, while the interpreter runs them.

Within a launch, two accesses to one address, one of them a write, conflict if they come from different
programs, or from one program with no barrier between them: on a GPU, other threads may make them.
"""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch

NOBODY = -1
SEVERAL = -2


class Buffer:
    """For each element, the program and the barrier count of its last write and of its last read."""

    def __init__(self, name, tensor):
        self.name = name
        self.start = tensor.data_ptr()
        self.end = self.start + tensor.nbytes
        self.element_size = tensor.element_size()
        self.written, self.read = np.full((2, 2, tensor.numel()), NOBODY, np.int64)


class Detector:
    def __init__(self):
        self.found = set()  # of (kernel, kind of fault, pointer's name)
        self.kernel = ""
        self.buffers = []
        self.barriers = 0

    def begin(self, kernel, arguments):
        self.kernel = kernel
        tensors = {
            t.data_ptr(): (name, t) for name, t in arguments.items() if torch.is_tensor(t) and t.numel()
        }
        self.buffers = [Buffer(*pair) for pair in tensors.values()]

    def barrier(self):
        self.barriers += 1

    def access(self, program, pointers, mask, writes):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)].astype(
            np.int64
        )
        if not addresses.size:
            return
        lowest, highest = addresses.min(), addresses.max()
        buffer = next((each for each in self.buffers if each.start <= lowest and highest < each.end), None)
        if buffer is None:
            self.found.add((self.kernel, "out of bounds", ""))
            return
        index = (addresses - buffer.start) // buffer.element_size
        for earlier in (buffer.written, buffer.read) if writes else (buffer.written,):
            who, when = earlier[:, index]
            if ((who != NOBODY) & (who != program)).any():
                self.found.add((self.kernel, "between programs", buffer.name))
            if ((who == program) & (when == self.barriers)).any():
                self.found.add((self.kernel, "no barrier", buffer.name))
        record = buffer.written if writes else buffer.read
        alone = writes | (record[0, index] == NOBODY) | (record[0, index] == program)
        record[0, index] = np.where(alone, program, SEVERAL)
        record[1, index] = self.barriers


@contextmanager
def detecting():
    """Gives the set of faults, which grows as kernels run."""
    from triton.runtime.interpreter import InterpreterBuilder

    from vrkernels.ops.gpu.launch import Launch

    detector = Detector()
    load, store, launch = (
        InterpreterBuilder.create_masked_load,
        InterpreterBuilder.create_masked_store,
        Launch.__call__,
    )

    def watched_load(builder, pointers, mask, *rest, **options):
        detector.access(builder.grid_idx[0], pointers, mask, writes=False)
        return load(builder, pointers, mask, *rest, **options)

    def watched_store(builder, pointers, value, mask, *rest, **options):
        detector.access(builder.grid_idx[0], pointers, mask, writes=True)
        return store(builder, pointers, value, mask, *rest, **options)

    def watched_launch(run, programs, **arguments):
        detector.begin(run.kernel.name, arguments)
        launch(run, programs, **arguments)

    with (
        patch.object(Launch, "__call__", watched_launch),
        patch.multiple(
            InterpreterBuilder,
            create_masked_load=watched_load,
            create_masked_store=watched_store,
            create_barrier=lambda builder: detector.barrier(),
        ),
    ):
        yield detector.found
