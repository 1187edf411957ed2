"""Builds the native extensions. They do not link libtorch, so the build needs no PyTorch.

VRKERNELS_STRICT_BUILD=1 makes errors of a part that cannot be built, and of the compiler's warnings.
VRKERNELS_SANITIZE=1 builds for `tests/sanitize.sh`.
"""

import contextlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

import pybind11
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
    if not SANITIZE:  # few x86 chips lack AVX2, so their kernels take the quicker build
        INSTRUCTION_SETS["baseline"] = (4, ["-O2"])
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

# pip builds in a temporary folder. Objects are kept here instead, so that only what changed is compiled.
KEPT = Path("build", f"native-{sysconfig.get_config_var('SOABI')}")
NINJA_RULE = """
rule compile
  command = $compiler -MD -MF $out.d -c $in -o $out
  description = vrkernels: compiling $in ($kind)
  depfile = $out.d
  deps = gcc
"""


class Job(NamedTuple):
    source: str
    kind: str  # a source is compiled once for each
    compiler: list[str]  # with its flags

    @property
    def output(self) -> str:
        return (KEPT / self.kind / f"{Path(self.source).name}.o").as_posix()


def sources(pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path("csrc").glob(pattern))


def binding_includes() -> list[str]:
    """pip installs pybind11 at a new path for each build, which ninja would take for a change."""
    headers = KEPT / f"pybind11-{pybind11.__version__}"
    shutil.copytree(pybind11.get_include(), headers, dirs_exist_ok=True, copy_function=copy_once)
    return [f"-I{headers.as_posix()}", f"-I{sysconfig.get_path('include')}"]


def copy_once(source: str, target: str) -> None:
    if not os.path.exists(target):
        shutil.copyfile(source, target)


def compile_changed(name: str, jobs: list[Job]) -> list[str]:
    """Gives the objects, in the order of the jobs."""
    ninja = shutil.which("ninja")
    if not ninja:
        raise CompileError("ninja was not found; `pip install ninja` adds it")
    lines = [f"builddir = {(KEPT / name).as_posix()}", NINJA_RULE]
    for job in jobs:
        lines += [f"build {job.output}: compile {job.source}", f"  kind = {job.kind}"]
        lines.append(f"  compiler = {shlex.join(job.compiler).replace('$', '$$')}")
    script = KEPT / f"{name}.ninja"
    script.write_text("\n".join(lines) + "\n", encoding="utf-8")
    processes = os.environ.get("MAX_JOBS") or str(os.cpu_count() or 1)
    with subprocess.Popen([ninja, "-f", script, "-j", processes], stdout=subprocess.PIPE, text=True) as run:
        for line in run.stdout or ():
            print(line, end="", flush=True)
            show_progress(line)
    if run.returncode:
        raise CompileError(f"{name} does not compile; the compiler's messages are above")
    return [job.output for job in jobs]


def show_progress(line: str) -> None:
    """pip hides a build's output, so ninja's counts go straight to the terminal, if there is one."""
    if line.startswith("[") and not sys.stdout.isatty():
        with contextlib.suppress(OSError), open("/dev/tty", "w") as terminal:
            terminal.write(f"\r{line.rstrip()}\033[K")


class Build(build_ext):
    """Compiles with ninja, and each CPU kernel once for each instruction set."""

    def build_extension(self, ext: Pybind11Extension) -> None:
        cxx = [*self.compiler.compiler_so_cxx, *ext.extra_compile_args, "-Icsrc"]
        build = self.build_cuda if ext.name == "vrkernels._cuda" else self.build_cpu
        build(ext, [str(name) for name in ext.sources], cxx)

    def build_cuda(self, ext: Pybind11Extension, names: list[str], cxx: list[str]) -> None:
        # nvcc may be a wrapper script, so it is asked where its headers and libraries are.
        probe = subprocess.run([str(NVCC), "--dryrun", "-c", "probe.cu"], capture_output=True, text=True)
        if probe.returncode:
            raise CompileError(f"nvcc failed:\n{probe.stdout}{probe.stderr}")
        includes, libraries = (re.findall(rf'"-{flag}([^"]+)"', probe.stderr) for flag in "IL")
        for_host = [*cxx, *binding_includes(), *(f"-I{folder}" for folder in includes)]
        for_device = [str(NVCC), *NVCC_FLAGS]
        jobs = [Job(name, "cuda", for_device if name.endswith(".cu") else for_host) for name in names]
        self.compiler.link_shared_object(
            compile_changed("cuda", jobs),
            self.get_ext_fullpath(ext.name),
            libraries=["cudart_static", "rt", "dl", "pthread"],
            library_dirs=libraries,
            extra_postargs=["-Wl,--exclude-libs,ALL"],  # apart from PyTorch's own CUDA runtime
            target_lang="c++",
        )

    def build_cpu(self, ext: Pybind11Extension, names: list[str], cxx: list[str]) -> None:
        bindings = [name for name in names if Path(name).stem in ("module", "call")]
        kernels = [name for name in names if name not in bindings]
        for_bindings = [*cxx, *FLAGS, *binding_includes()]
        jobs = [Job(name, "bindings", for_bindings) for name in bindings]
        for isa, (lanes, isa_flags) in INSTRUCTION_SETS.items():
            compiler = [*cxx, *FLAGS, *isa_flags, f"-DVRK_ISA={isa}", f"-DVRK_LANES={lanes}"]
            jobs += [Job(name, isa, compiler) for name in kernels]
        self.compiler.link_shared_object(
            compile_changed("cpu", jobs),
            self.get_ext_fullpath(ext.name),
            libraries=["dl"],  # to find PyTorch's OpenMP, as csrc/cpu/threads.h explains
            extra_postargs=[*ext.extra_link_args, *SANITIZERS],
            target_lang="c++",
        )


def extension(device: str) -> Pybind11Extension:
    return Pybind11Extension(
        f"vrkernels._{device}",
        ["csrc/call.cpp", *sources(f"{device}/*.cpp"), *sources(f"{device}/*.cu")],
        depends=sources("**/*.h"),
        cxx_std=17,
        optional=not STRICT,
    )


if not NVCC:
    print("nvcc was not found, so the CUDA C++ kernels are left out; Triton covers them")
devices = ["cpu", "cuda"] if NVCC and not SANITIZE else ["cpu"]
setup(ext_modules=[extension(device) for device in devices], cmdclass={"build_ext": Build})
