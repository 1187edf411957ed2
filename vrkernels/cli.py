"""The `vrkernels` command."""

import argparse
from collections.abc import Sequence

from . import __version__, info
from .backends import BackendError
from .bench import command as bench
from .tune import command as tune


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("vrkernels", description="Fused kernels for visual reasoning.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="list the backends, and which one `auto` takes and why")
    bench.add_arguments(commands.add_parser("bench", help="check and time the kernels beside PyTorch"))
    tune.add_arguments(commands.add_parser("tune", help="measure this device, for `auto` to follow"))
    options = parser.parse_args(arguments)
    try:
        if options.command == "bench":
            return bench.run(options)
        if options.command == "tune":
            return tune.run(options)
        print(info.report())
        return 0
    except (ValueError, OSError, BackendError) as error:
        parser.exit(2, f"vrkernels: {error}\n")
