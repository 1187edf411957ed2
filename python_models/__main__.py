"""The `vrzoo` command."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

from .errors import InputError

_COMMANDS = {
    "train": "train a model",
    "evaluate": "score a trained model on a split",
    "predict": "answer a typed question about a scene, an image or a video",
    "explain": "answer, and draw the paths, graphs or attention behind the answer",
    "extract": "turn videos or images into feature files",
    "ground": "make GAP's attention priors",
    "inspect": "say what a data file holds",
    "study": "run one of the soft-path paper's studies",
}


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console's encoding may lack an answer's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    parser = argparse.ArgumentParser("vrzoo", description="Train and use visual reasoning models.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if arguments[:1] == [name]:  # importing the others would take seconds
            try:
                module = importlib.import_module(f"python_models.commands.{name}")
            except ModuleNotFoundError as error:
                parser.exit(2, f"vrzoo: {error.name} is missing; install the extra: pip install '.[zoo]'\n")
            command.description = module.__doc__
            module.add_arguments(command)
    options = parser.parse_args(arguments, argparse.Namespace(arguments=arguments))
    try:
        module.run(options)
    except (InputError, OSError) as error:
        parser.exit(2, f"vrzoo: {error}\n")
    except KeyboardInterrupt as interruption:
        parser.exit(130, f"vrzoo: interrupted{''.join(f'; {note}' for note in interruption.args)}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
