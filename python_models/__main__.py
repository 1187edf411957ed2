"""The `vrzoo` command."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from .errors import InputError

_COMMANDS = ("train", "evaluate", "predict", "explain", "inspect", "study")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("vrzoo", description="Train and use visual reasoning models.")
    commands = parser.add_subparsers(dest="command", required=True)
    try:
        modules = {name: importlib.import_module(f"python_models.commands.{name}") for name in _COMMANDS}
    except ModuleNotFoundError as error:
        parser.exit(2, f"vrzoo: {error.name} is missing; install the extra: pip install '.[zoo]'\n")
    for name, module in modules.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    options = parser.parse_args(arguments, argparse.Namespace(arguments=arguments))
    try:
        modules[options.command].run(options)
    except (InputError, OSError) as error:
        parser.exit(2, f"vrzoo: {error}\n")
    except KeyboardInterrupt as interruption:
        parser.exit(130, f"vrzoo: interrupted{''.join(f'; {note}' for note in interruption.args)}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
