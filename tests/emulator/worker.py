"""Gives the emulated GPU a process of its own.

Triton cannot both interpret and compile in one process, and a process has one CUDA driver. This module
must import neither PyTorch nor Triton before `become_gpu` has prepared for them.
"""

import ctypes
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from . import build

SHARED_MEMORY = {"sm_80": 163 * 1024, "sm_86": 99 * 1024, "sm_90": 227 * 1024}  # for one block

device = None  # in a process that has become a GPU


def become_gpu(architecture, shared_memory=None):
    """From now on, this process takes CPU tensors for those of such a GPU."""
    global device
    os.environ.pop("TRITON_INTERPRET", None)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    driver_path = build.driver_library()
    os.environ["TRITON_LIBCUDA_PATH"] = str(driver_path.parent)
    driver = ctypes.CDLL(str(driver_path))  # the first libcuda.so.1 to be loaded hides a real one

    from .device import Device

    device = Device(driver, architecture, shared_memory or SHARED_MEMORY[architecture])


class Worker(ProcessPoolExecutor):
    def __init__(self, architecture, shared_memory=None):
        fresh_process = multiprocessing.get_context("spawn")
        super().__init__(1, fresh_process, become_gpu, (architecture, shared_memory))

    def call(self, function, *arguments):
        """Returns or raises what a module's function does there."""
        return self.submit(function, *arguments).result()
