"""Compiles the emulator's two libraries, and keeps them in Triton's cache."""

import hashlib
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def toolchain_problem():
    """Why the emulator cannot run here, or None."""
    if sys.platform != "linux" or importlib.util.find_spec("triton") is None:
        return "the emulator needs Triton, on Linux"
    if not (shutil.which("cc") and shutil.which("c++")):
        return "the emulator needs a C and a C++ compiler"
    return None


def _library(name, command, sources):
    import triton

    # The host's name is part of the key, as the code suits this CPU and a home folder may be shared.
    key = [platform.node(), *command, *(source.read_text() for source in sources)]
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    library = Path(triton.knobs.cache.dir, f"vrkernels-emulator-{digest}", name)
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        unfinished = library.with_name(f"unfinished-{os.getpid()}")  # another process may be building too
        units = [source for source in sources if source.suffix != ".h"]
        subprocess.run([*command, "-shared", "-fPIC", *units, "-o", unfinished], check=True)
        unfinished.replace(library)
    return library


def machine_library():
    exact_arithmetic = ["-ffp-contract=off", "-fwrapv"]
    fast = ["-O2", "-march=native", "-fno-math-errno", "-fvisibility-inlines-hidden"]
    sources = sorted([*HERE.glob("machine/*.cpp"), *HERE.glob("machine/*.h")])
    return _library("machine.so", ["c++", "-std=c++20", *exact_arithmetic, *fast], sources)


def driver_library():
    return _library("libcuda.so.1", ["cc", "-Wl,-soname,libcuda.so.1"], [HERE / "driver.c"])
