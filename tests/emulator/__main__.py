"""Runs the Triton kernels as compiled, on the emulated GPU. It exits with 1 on a wrong result or a fault."""

import argparse
import fnmatch
import functools
import sys

from . import build, worker

DTYPES = ("float32", "bfloat16", "float16")


def _parser():
    parser = argparse.ArgumentParser("python -m tests.emulator", description=__doc__)
    parser.add_argument("--architecture", choices=worker.SHARED_MEMORY, default="sm_90")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--thorough", action="store_true", help="more widths, options and alignments")
    calls = parser.add_mutually_exclusive_group()
    calls.add_argument("--operators", nargs="+", metavar="NAME", help="default: all")
    calls.add_argument("--cases", nargs="*", metavar="NAME", help="the benchmark's, at their real sizes")
    return parser


def _matching(parser, patterns, names):
    for pattern in patterns or ():
        if not fnmatch.filter(names, pattern):
            parser.error(f"nothing is named {pattern}; choose from {', '.join(names)}")
    return [name for name in names if any(fnmatch.fnmatch(name, each) for each in patterns or ["*"])]


def main():
    parser = _parser()
    options = parser.parse_args()
    if problem := build.toolchain_problem():
        parser.error(problem)
    worker.become_gpu(options.architecture)

    import torch

    from vrkernels.bench.cases import CASES

    from . import families, verification

    if options.cases is None:
        names = _matching(parser, options.operators, families.FAMILIES)
        verify = functools.partial(verification.verify_operator, thorough=options.thorough)
    else:
        names = _matching(parser, options.cases, CASES)
        verify = verification.verify_benchmark_case

    has_failed = False
    print(f"{options.architecture:22}{'dtype':10}calls  launches  kernels  error/limit")
    for name in names:
        for dtype in options.dtypes:
            launches = worker.device.records = []
            outcomes = verify(name, getattr(torch, dtype))
            kernels = {launch.ptx for launch in launches}
            worst = max(share for outcome in outcomes for share in outcome.shares.values())
            print(f"{name:22}{dtype:10}{len(outcomes):5}{len(launches):10}{len(kernels):9}{worst:13.2f}")
            for problem in verification.problems(outcomes):
                has_failed = True
                print(f"    FAILED {problem}")
            sys.stdout.flush()
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
