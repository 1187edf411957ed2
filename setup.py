"""Builds the native extensions. They do not link libtorch, so the build needs no PyTorch.

VRKERNELS_STRICT_BUILD=1 makes errors of a part that cannot be built, and of the compiler's warnings.
VRKERNELS_SANITIZE=1 builds for `tests/sanitize.sh`.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pybind11.setup_helpers import Pybind11Extension
from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

STRICT = os.environ.get("VRKERNELS_STRICT_BUILD") == "1"
SANITIZE = os.environ.get("VRKERNELS_SANITIZE") == "1"
X86 = platform.machine().lower() in ("x86_64", "amd64")
ARM = platform.machine().lower() in ("aarch64", "arm64")
if sys.platform == "darwin":  # a universal Python would compile one chip's kernels for the other too
    os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")

AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
# Lanes and flags, in link order. The linker keeps the first copy of an inline library function,
# which must be the one that every CPU can run.
INSTRUCTION_SETS: dict[str, tuple[int, list[str]]] = {"neon" if ARM else "baseline": (4, [])}
if X86:
    # The sanitizer build runs the 16-lane kernels as AVX2 code, so any machine can test them.
    INSTRUCTION_SETS |= {"avx2": (8, AVX2), "avx512": (16, AVX2 if SANITIZE else AVX512)}

FLAGS = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-Wno-psabi"]
FLAGS += ["-Wall", "-Wextra", "-Werror"] if STRICT and not SANITIZE else []
FLAGS += ["-Wno-uninitialized"]  # GCC 12 warns about its own AVX-512 headers
FLAGS += ["-DVRK_X86"] if X86 else []
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if SANITIZE else []
if SANITIZE:
    FLAGS += [*SANITIZERS, "-O1", "-g1", "-fno-wrapv", "-DVRK_EMULATE_AVX512", "-DVRK_POISON_SCRATCH"]

NVCC = shutil.which("nvcc") or shutil.which(f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin/nvcc")
# Code for sm_80 also runs on sm_86 and sm_89, and later chips compile the PTX.
NVCC_FLAGS = ["-O3", "-std=c++17", "-Icsrc", "-Xcompiler=-fPIC,-fvisibility=hidden"]
NVCC_FLAGS += ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=[sm_90,compute_90]"]


def in_parallel(work: Callable[[Any], str], jobs: Iterable[Any]) -> list[str]:
    with ThreadPoolExecutor(int(os.environ.get("MAX_JOBS", os.cpu_count() or 1))) as pool:
        return list(pool.map(work, jobs))


def sources(pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path("csrc").glob(pattern))


class Build(build_ext):
    """Compiles in parallel, and each CPU kernel once for each instruction set."""

    def build_extension(self, ext: Pybind11Extension) -> None:
        if ext.name == "vrkernels._cuda":
            self.build_cuda(ext)
        else:
            self.build_cpu(ext)

    def build_cuda(self, ext: Pybind11Extension) -> None:
        def nvcc(*arguments: str) -> str:
            done = subprocess.run([str(NVCC), *arguments], capture_output=True, text=True)
            if done.returncode:
                raise CompileError(f"nvcc failed:\n{done.stdout}{done.stderr}")
            return done.stderr

        # nvcc may be a wrapper script, so it is asked where its headers and libraries are.
        setup_lines = nvcc("--dryrun", "-c", "probe.cu")
        includes, libraries = (re.findall(rf'"-{flag}([^"]+)"', setup_lines) for flag in "IL")
        folder = Path(self.build_temp, "cuda")
        folder.mkdir(parents=True, exist_ok=True)

        def compile_one(name: str) -> str:
            if name.endswith(".cu"):
                output = str(folder / f"{Path(name).stem}.o")
                nvcc("-c", name, "-o", output, *NVCC_FLAGS)
                return output
            return self.compiler.compile(
                [name],
                str(folder),
                include_dirs=[*ext.include_dirs, *includes],
                extra_postargs=ext.extra_compile_args,
            )[0]

        self.compiler.link_shared_object(
            in_parallel(compile_one, ext.sources),
            self.get_ext_fullpath(ext.name),
            libraries=["cudart_static", "rt", "dl", "pthread"],
            library_dirs=libraries,
            extra_postargs=["-Wl,--exclude-libs,ALL"],  # apart from PyTorch's own CUDA runtime
            target_lang="c++",
        )

    def build_cpu(self, ext: Pybind11Extension) -> None:
        flags = [*ext.extra_compile_args, *FLAGS]
        bindings = [name for name in ext.sources if Path(name).stem in ("module", "call")]
        jobs = [(name, "bindings", flags) for name in bindings]
        for isa, (lanes, isa_flags) in INSTRUCTION_SETS.items():
            defines = [f"-DVRK_ISA={isa}", f"-DVRK_LANES={lanes}"]
            kernels = [name for name in ext.sources if name not in bindings]
            jobs += [(name, isa, [*flags, *isa_flags, *defines]) for name in kernels]

        def compile_one(job: tuple[str, str, list[str]]) -> str:
            name, folder, job_flags = job
            output = str(Path(self.build_temp, folder))
            return self.compiler.compile(
                [name], output, include_dirs=ext.include_dirs, extra_postargs=job_flags
            )[0]

        self.compiler.link_shared_object(
            in_parallel(compile_one, jobs),
            self.get_ext_fullpath(ext.name),
            libraries=["dl"],  # to find PyTorch's OpenMP, as csrc/cpu/threads.h explains
            extra_postargs=[*ext.extra_link_args, *SANITIZERS],
            target_lang="c++",
        )


def extension(device: str) -> Pybind11Extension:
    return Pybind11Extension(
        f"vrkernels._{device}",
        ["csrc/call.cpp", *sources(f"{device}/*.cpp"), *sources(f"{device}/*.cu")],
        include_dirs=["csrc"],
        depends=sources("**/*.h"),
        cxx_std=17,
        optional=not STRICT,
    )


if not NVCC:
    print("nvcc was not found, so the CUDA C++ kernels are left out; Triton covers them")
devices = ["cpu", "cuda"] if NVCC and not SANITIZE else ["cpu"]
setup(ext_modules=[extension(device) for device in devices], cmdclass={"build_ext": Build})
