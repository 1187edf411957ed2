"""Puts the machine behind Triton's launcher, and makes the project take CPU tensors for a GPU's."""

import ctypes
import warnings
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
import triton
from triton.backends.nvidia.driver import CudaDriver

from vrkernels import backends
from vrkernels.ops.gpu import launch

from .machine import Conditions, Kernel
from .ptx import Fault

_ON_LAUNCH = ctypes.CFUNCTYPE(
    None, ctypes.POINTER(ctypes.c_uint), ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)
)


class Record(NamedTuple):
    """One launch."""

    row: str  # of tiles.json
    ptx: Path  # in Triton's cache, beside the kernel's other forms
    blocks: int
    shared_bytes: int


class Device:
    def __init__(self, driver, architecture, shared_memory):
        self.architecture = architecture
        self.conditions = Conditions()
        self.executes = True  # otherwise launches are only recorded, and results are garbage
        self.records = []
        self._ptx_files = {}  # by the driver's handle
        self._kernels = {}  # by file
        self._row = ""
        self._tensors = []
        self._error = None

        self._callback = _ON_LAUNCH(self._on_launch)
        ctypes.c_void_p.in_dll(driver, "on_launch").value = ctypes.cast(self._callback, ctypes.c_void_p).value
        ctypes.c_int.in_dll(driver, "shared_memory").value = shared_memory
        self._attach_to_triton()
        self._attach_to_project()

    def _attach_to_triton(self):
        warnings.filterwarnings("ignore", "CUDA initialization")  # PyTorch finds the driver, and declines it
        driver = CudaDriver()
        driver.get_current_device = driver.get_current_stream = lambda *_: 0
        driver.get_device_capability = lambda _: divmod(int(self.architecture.removeprefix("sm_")), 10)
        triton.runtime.driver.set_active(driver)
        triton.knobs.runtime.kernel_load_end_hook.add(self._on_load)

    def _attach_to_project(self):
        find_problem = backends.backend_problem
        call = launch.Launch.__call__

        def call_on_device(launcher, programs, **arguments):
            with self.memory(arguments.values(), launcher.row):
                call(launcher, programs, **arguments)

        backends.backend_problem = lambda name, *rest: None if name == "triton" else find_problem(name, *rest)
        launch.architecture = lambda _: self.architecture
        launch.Launch.__call__ = call_on_device
        # `torch.empty` then gives NaN, so that an element which no kernel writes shows.
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = True

    @contextmanager
    def memory(self, arguments, row=""):
        """A launch inside may use the tensors among `arguments`. Its fault is raised on leaving."""
        self._row = row
        self._tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        self._error = None
        try:
            yield
        finally:
            self._tensors = []
        if self._error is not None:
            raise self._error

    def kernel(self, ptx_file):
        if ptx_file not in self._kernels:
            self._kernels[ptx_file] = Kernel(ptx_file.read_text())
        return self._kernels[ptx_file]

    def _on_load(self, module, function, name, files, digest):
        self._ptx_files[function] = next(Path(file) for file in files.values() if file.endswith(".ptx"))

    def _on_launch(self, configuration, function, parameters):
        try:
            self._launch(configuration[:7], self._ptx_files[function], parameters)
        except BaseException as error:  # it cannot pass through the launcher
            self._error = error

    def _launch(self, configuration, ptx_file, parameters):
        blocks, *other_grid_axes, threads, _, _, shared_bytes = configuration
        self.records.append(Record(self._row, ptx_file, blocks, shared_bytes))
        if not self.executes:
            return
        kernel = self.kernel(ptx_file)
        if other_grid_axes != [1, 1] or threads != kernel.program.threads:
            raise Fault(f"{kernel.program.name}: a launch needs a grid of one axis, and the compiled threads")
        arguments = [
            int.from_bytes(ctypes.string_at(parameters[index], parameter.size), "little")
            for index, parameter in enumerate(kernel.program.parameters)
        ]
        kernel.run(blocks, shared_bytes, arguments, self._tensors, self.conditions)
