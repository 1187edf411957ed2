"""Builds the native extensions. They do not link libtorch, so the build needs no PyTorch.

VRKERNELS_STRICT_BUILD=1 makes a part that cannot be built an error instead of a warning.
VRKERNELS_SANITIZE=1 builds for `tests/sanitize.sh`.
"""

import os
import platform
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

STRICT = os.environ.get("VRKERNELS_STRICT_BUILD") == "1"
SANITIZE = os.environ.get("VRKERNELS_SANITIZE") == "1"
X86 = platform.machine().lower() in ("x86_64", "amd64")

AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
# Lanes and flags, in link order. The linker keeps the first copy of an inline library function,
# which must be the one that every CPU can run.
INSTRUCTION_SETS = {"baseline": (4, [])}
if X86:
    # The sanitizer build runs the 16-lane kernels as AVX2 code, so any machine can test them.
    INSTRUCTION_SETS |= {"avx2": (8, AVX2), "avx512": (16, AVX2 if SANITIZE else AVX512)}

FLAGS = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-Wno-psabi"]
FLAGS += ["-Wno-uninitialized"]  # GCC 12 warns about its own AVX-512 headers
FLAGS += ["-DVRK_X86"] if X86 else []
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if SANITIZE else []
if SANITIZE:
    FLAGS += [
        *SANITIZERS,
        "-O1",
        "-g1",
        "-fno-wrapv",
        "-DVRK_EMULATE_AVX512",
        "-DVRK_POISON_SCRATCH",
    ]


def sources(pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path("csrc").glob(pattern))


class Build(build_ext):
    """Compiles in parallel, and each CPU kernel once for each instruction set."""

    def build_extension(self, ext: Pybind11Extension) -> None:
        openmp = self.openmp_flags()
        flags = [*ext.extra_compile_args, *FLAGS, *openmp]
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

        with ThreadPoolExecutor(int(os.environ.get("MAX_JOBS", os.cpu_count() or 1))) as pool:
            objects = list(pool.map(compile_one, jobs))
        self.compiler.link_shared_object(
            objects,
            self.get_ext_fullpath(ext.name),
            extra_postargs=[*ext.extra_link_args, *openmp, *SANITIZERS],
            target_lang="c++",
        )

    def openmp_flags(self) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.cpp")
            probe.write_text("#include <omp.h>\nint threads() { return omp_get_max_threads(); }\n")
            try:
                self.compiler.compile([str(probe)], folder, extra_postargs=["-fopenmp"])
            except CCompilerError:
                if STRICT:
                    raise
                self.warn("OpenMP was not found, so the CPU kernels will use one thread")
                return []
        return ["-fopenmp"]


cpu = Pybind11Extension(
    "vrkernels._cpu",
    ["csrc/call.cpp", *sources("cpu/*.cpp")],
    include_dirs=["csrc"],
    depends=sources("**/*.h"),
    cxx_std=17,
    optional=not STRICT,
)
setup(ext_modules=[cpu], cmdclass={"build_ext": Build})
