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


class Accesses:
    """For each element, the program that last wrote it, or last read it, and the count of barriers then."""

    def __init__(self, size):
        self.program = np.full(size, NOBODY)
        self.barriers = np.full(size, NOBODY)
        self.is_blank = True

    def note(self, index, program, barriers):
        self.program[index] = program
        self.barriers[index] = barriers
        self.is_blank = False


class Buffer:
    def __init__(self, name, tensor):
        self.name = name
        self.start = tensor.data_ptr()
        self.end = self.start + tensor.nbytes
        self.element_size = tensor.element_size()
        self.written = Accesses(tensor.numel())
        self.read = Accesses(tensor.numel())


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
        addresses = pointers.data[mask.data.astype(bool, copy=False)].view(np.int64)
        if not addresses.size:
            return
        lowest = int(addresses.min())
        highest = int(addresses.max())
        buffer = next((each for each in self.buffers if each.start <= lowest and highest < each.end), None)
        if buffer is None:
            self.found.add((self.kernel, "out of bounds", ""))
            return
        index = (addresses - buffer.start) // buffer.element_size
        # Most buffers are only read, or only written, and one of the two records is then still blank.
        for earlier in (buffer.written, buffer.read) if writes else (buffer.written,):
            if earlier.is_blank:
                continue
            who = earlier.program[index]
            if ((who != NOBODY) & (who != program)).any():
                self.found.add((self.kernel, "between programs", buffer.name))
            if ((who == program) & (earlier.barriers[index] == self.barriers)).any():
                self.found.add((self.kernel, "no barrier", buffer.name))
        if writes:
            buffer.written.note(index, program, self.barriers)
        else:
            who = buffer.read.program[index]
            buffer.read.note(
                index, np.where((who == NOBODY) | (who == program), program, SEVERAL), self.barriers
            )


@contextmanager
def detecting():
    """Gives the set of faults, which grows as kernels run."""
    from triton.runtime.interpreter import InterpreterBuilder

    from vrkernels.ops.gpu.launch import Launch

    detector = Detector()
    load = InterpreterBuilder.create_masked_load
    store = InterpreterBuilder.create_masked_store
    launch = Launch.__call__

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
